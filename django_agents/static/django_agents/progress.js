// Keeps the bars of {% agent_progress %} up to date. Those of one instance share a socket.

import { connect } from "./agents.js";

const sockets = new Map();

// A user who was refused may have signed in again in another tab.
addEventListener("focus", () => sockets.forEach(({ client }) => client.reconnect()));

class AgentProgress extends HTMLElement {
  #stop = null;

  connectedCallback() {
    const { url, agent, name, kind, id } = this.dataset;
    if (!agent) return; // Work without an agent has no clients.
    const key = `${agent}/${name}`;
    if (!sockets.has(key)) sockets.set(key, { client: connect(agent, name, { url }), bars: 0 });
    const shared = sockets.get(key);
    shared.bars += 1;
    shared.client.follow(kind, id);
    const listen = (aspect, show) =>
      shared.client.on(`${kind}_${aspect}`, (frame) => {
        if (String(frame[`${kind}_id`]) === id) show(frame[aspect]);
      });
    const listeners = [
      listen("status", (status) => this.#showStatus(status)),
      listen("progress", (progress) => this.#showProgress(progress)),
    ];
    this.#stop = () => {
      for (const remove of listeners) remove();
      if (--shared.bars > 0) return;
      shared.client.close();
      sockets.delete(key);
    };
  }

  disconnectedCallback() {
    this.#stop?.();
    this.#stop = null;
  }

  #showStatus(status) {
    this.dataset.status = status;
    const label = JSON.parse(this.dataset.labels)[status] ?? status;
    this.querySelector(".agent-progress-status").textContent = label;
    if (status === "complete") this.querySelector("progress").value = 1;
  }

  #showProgress(progress) {
    const message = typeof progress === "string" ? progress : progress?.message;
    this.querySelector(".agent-progress-message").textContent =
      typeof message === "string" ? message : "";
    const percent = progress === null ? 0 : progress.percent;
    if (typeof percent === "number" && this.dataset.status !== "complete") {
      this.querySelector("progress").value = Math.min(Math.max(percent, 0), 1);
    }
  }
}

if (!customElements.get("agent-progress")) customElements.define("agent-progress", AgentProgress);
