// Requests to the server, with its key if it asks for one.

import { byId } from "./dom.js";

// It lasts as long as the tab.
let key = sessionStorage.getItem("key") ?? "";
let asking = null;

function askForKey() {
  asking ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-label").textContent = key ? "That key is wrong. Try again." : "This server needs its API key.";
    byId("key").value = "";
    dialog.onclose = () => {
      // A header can hold nothing else.
      key = byId("key").value.trim().replace(/[^ -~]/g, "?");
      sessionStorage.setItem("key", key);
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

/** As `fetch`, but it throws the server's message for an error. */
export async function request(path, options = {}) {
  for (;;) {
    const sent = key;
    const headers = { "Content-Type": "application/json", ...(sent && { Authorization: `Bearer ${sent}` }) };
    const response = await fetch(path, { ...options, headers });
    if (response.ok) return response;
    if (response.status !== 401) throw new Error((await response.json()).error.message);
    if (sent === key) await askForKey();
  }
}

/** The JSON of each server-sent event. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection was lost.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}
