// The workers, their experts and their speed, from /status.

import { byId, element } from "./dom.js";
import { request } from "./server.js";

const PERIOD_MS = 500;
// Rates are over this many of the latest readings.
const READINGS = 5;
const PLACES = {
  g: { name: "gpu", words: "on a GPU" },
  m: { name: "memory", words: "in memory" },
  d: { name: "disk", words: "on disk" },
};

const sameWorker = (a, b) => a.pid === b.pid && a.host === b.host;

function hitRate(hits, misses) {
  return hits + misses > 0 ? `${((100 * hits) / (hits + misses)).toFixed(1)}%` : "–";
}

function card(worker, earlier, seconds) {
  const { cache } = worker;
  const grown = (name) => cache[name] - (earlier?.cache ?? cache)[name];
  const hits = (prefix) => {
    const [hit, miss] = [`${prefix}hits`, `${prefix}misses`];
    return `${hitRate(grown(hit), grown(miss))} now, ${hitRate(cache[hit], cache[miss])} in all`;
  };
  const onGpu = worker.device !== "cpu";
  const figures = {
    State: worker.state,
    Experts: `${cache.resident} of ${worker.experts} ${PLACES[onGpu ? "g" : "m"].words}`,
    Hits: hits(""),
    ...(onGpu && { "Hits in memory": hits("host_") }),
    Reading: `${(grown("bytes_read") / 2 ** 20 / seconds).toFixed(0)} MiB/s`,
    "KV pages": `${worker.kv_pages_used} of ${worker.kv_pages}`,
  };
  const lines = Object.entries(figures).flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]);
  const title = element("h3", {}, `Worker ${worker.pid} · ${worker.device} on ${worker.host}`);
  return element("section", { className: "worker" }, title, element("dl", {}, ...lines));
}

function drawExperts(status) {
  const layers = status.experts_per_layer.filter((count) => count > 0);
  const canvas = byId("experts");
  canvas.width = canvas.clientWidth * devicePixelRatio;
  const width = canvas.width / Math.max(1, ...layers);
  const height = Math.floor(devicePixelRatio * Math.max(2, Math.min(14, 220 / layers.length)));
  canvas.height = height * layers.length;
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const colours = Object.fromEntries(Object.entries(PLACES).map(([key, { name }]) => [key, style.getPropertyValue(`--${name}`)]));
  const counts = { g: 0, m: 0, d: 0 };
  let index = 0;
  layers.forEach((count, layer) => {
    for (let expert = 0; expert < count; expert++, index++) {
      const place = status.workers.map((worker) => worker.expert_places[index]).find((each) => each in PLACES) ?? "d";
      counts[place]++;
      pen.fillStyle = colours[place];
      pen.fillRect(expert * width, layer * height, width - (width > 4), height - (height > 4));
    }
  });
  for (const [key, { name, words }] of Object.entries(PLACES)) {
    byId("legend").querySelector(`.${name}`).textContent = `${counts[key]} ${words}`;
  }
  canvas.ariaLabel = byId("legend").innerText;
}

function showState(state, detail) {
  byId("state").className = state;
  byId("state").textContent = detail ? `${state}: ${detail}` : state;
}

function show(status, earlier) {
  const seconds = Math.max(status.time - earlier.time, 1) / 1000;
  const loaded = `${status.detail}, ${(100 * status.loaded_fraction).toFixed(0)}%`;
  showState(status.state, status.state === "loading" ? loaded : status.detail);
  byId("model").textContent = status.model;
  byId("speed").textContent = (Math.max(status.generated_tokens - earlier.generated_tokens, 0) / seconds).toFixed(1);
  byId("running").textContent = status.running_sequences;
  byId("queued").textContent = status.queued_sequences;
  const before = (worker) => earlier.workers.find((other) => sameWorker(worker, other));
  byId("workers").replaceChildren(...status.workers.map((worker) => card(worker, before(worker), seconds)));
  drawExperts(status);
}

export async function watchServer() {
  for (let readings = []; ; await new Promise((resolve) => setTimeout(resolve, PERIOD_MS))) {
    if (document.hidden) continue;
    try {
      const status = { ...(await (await request("status")).json()), time: performance.now() };
      readings = [...readings, status].slice(-READINGS);
      show(status, readings[0]);
    } catch (error) {
      showState("unreachable", error.message);
    }
  }
}
