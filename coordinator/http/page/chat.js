import { byId, element } from "./dom.js";
import { markdown } from "./markdown.js";
import { events, request } from "./server.js";

let messages = [];
let running = null; // Its AbortController.

/** One reply, which shows itself at most once a frame. */
class Reply {
  content = "";
  reasoning = "";
  #thoughts = element("div");
  #folded = element("details", { hidden: true }, element("summary", {}, "Reasoning"), this.#thoughts);
  #answer = element("div", { className: "answer" });
  #note = element("div", { className: "note" }, "Reading the prompt…");
  #frame = 0;
  node = element("div", { className: "turn assistant" }, this.#folded, this.#answer, this.#note);

  add(delta) {
    this.content += delta.content ?? "";
    this.reasoning += delta.reasoning_content ?? "";
    this.#note.textContent = "";
    this.#frame ||= requestAnimationFrame(() => this.#show());
  }

  end(note, failed = false) {
    this.#note.textContent = note;
    this.#note.classList.toggle("failed", failed);
    this.#show();
  }

  #show() {
    const turns = byId("turns");
    const follows = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 80;
    this.#frame = 0;
    this.#folded.hidden = !this.reasoning;
    this.#thoughts.textContent = this.reasoning;
    this.#answer.replaceChildren(...markdown(this.content));
    if (follows) turns.scrollTop = turns.scrollHeight;
  }
}

/** Streams the answer into `reply`, and returns a line of figures about it. */
async function answer(chat, reply, signal) {
  const body = JSON.stringify({ messages: chat, stream: true, stream_options: { include_usage: true } });
  const start = performance.now();
  let first, usage, cut;
  for await (const event of events(await request("v1/chat/completions", { method: "POST", body, signal }))) {
    first ??= performance.now();
    usage = event.usage;
    for (const choice of event.choices) {
      reply.add(choice.delta);
      cut = choice.finish_reason === "length";
    }
  }
  const rate = (1000 * (usage.completion_tokens - 1)) / Math.max(performance.now() - first, 1);
  return [
    `${usage.completion_tokens} tokens at ${rate.toFixed(1)} a second${cut ? ", cut off" : ""}`,
    `first after ${((first - start) / 1000).toFixed(2)} s`,
    `${usage.prompt_tokens_details.cached_tokens} of ${usage.prompt_tokens} prompt tokens cached`,
  ].join(" · ");
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = running !== null;
  byId("stop").hidden = running === null;
}

async function send(text) {
  const chat = messages; // "New chat" may replace it meanwhile.
  const question = { role: "user", content: text };
  const reply = new Reply();
  byId("turns").append(element("div", { className: "turn user" }, text), reply.node);
  reply.node.scrollIntoView();
  setRunning(new AbortController());
  try {
    reply.end(await answer([...chat, question], reply, running.signal));
  } catch (error) {
    const stopped = running.signal.aborted;
    reply.end(stopped ? "Stopped." : error.message, !stopped);
    if (!stopped && !reply.content) byId("message").value ||= text;
  }
  if (reply.content) chat.push(question, { role: "assistant", content: reply.content, reasoning_content: reply.reasoning || null });
  setRunning(null);
}

export function startChat() {
  const box = byId("message");
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    const text = box.value;
    if (running || !text.trim()) return;
    box.value = "";
    send(text);
  };
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("composer").requestSubmit();
  };
  byId("stop").onclick = () => running?.abort();
  byId("clear").onclick = () => {
    running?.abort();
    messages = [];
    byId("turns").replaceChildren();
    box.focus();
  };
}
