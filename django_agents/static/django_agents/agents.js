// A client for one agent instance. It reconnects by itself, and resumes where it left off.

const SHORTEST_DELAY = 250;
const LONGEST_DELAY = 10_000;
// A connection that lasts this long resets the backoff.
const STEADY = 5_000;
const MOST_OF_A_KIND = 100;
// Servers refuse a request line that is much longer.
const LONGEST_QUERY = 6_000;
const FINISHED = new Set(["complete", "errored", "terminated", "cancelled", "expired"]);

/** `agent` is the label in kebab case. Options: `url` of the sockets' root, more `query`. */
export function connect(agent, name = "default", options = {}) {
  return new AgentClient(agent, name, options);
}

class AgentClient {
  /** The latest state. It is undefined until the first one comes. */
  state = undefined;

  #url;
  #socket = null;
  #isOpen = false;
  #isClosed = false;
  #failures = 0;
  #openedAt = Infinity;
  #timer;
  #listeners = new Map();
  #unsent = [];
  #calls = new Map();
  #lastCall = 0;
  // What to ask for when connecting again.
  #seq;
  #unfinished = { workflow: new Set(), fiber: new Set() };
  #streams = new Map();

  constructor(agent, name, { url = "/agents/", query = {} }) {
    const path = [agent, name].map(encodeURIComponent).join("/");
    this.#url = new URL(`${String(url).replace(/\/?$/, "/")}${path}`, globalThis.location?.href);
    this.#url.protocol = this.#url.protocol.replace("http", "ws");
    this.#url.search = new URLSearchParams(query);
    this.#seq = this.#url.searchParams.get("after") ?? "latest";
    this.#connectIn(0);
  }

  /** Listen for "state", "open", "close", "message" or a frame's type. Returns a remover. */
  on(type, listener) {
    if (!this.#listeners.has(type)) this.#listeners.set(type, new Set());
    this.#listeners.get(type).add(listener);
    return () => this.#listeners.get(type).delete(listener);
  }

  /** Show `state` at once, and ask the server to store it. If it refuses, it is reverted. */
  setState(state) {
    this.send({ type: "cf_agent_state", state });
    this.#showState(state);
  }

  /** Send JSON to the agent's `on_message`. While there is no connection, it waits for one. */
  send(message) {
    if (this.#isClosed) throw new Error("This client is closed.");
    const text = JSON.stringify(message);
    if (this.#isOpen) this.#socket.send(text);
    else this.#unsent.push(text);
  }

  /** Call an @rpc method. A call that loses its connection is rejected, never sent again. */
  call(method, args = [], { onChunk } = {}) {
    return new Promise((resolve, reject) => {
      const id = String(++this.#lastCall);
      this.send({ type: "rpc", id, method, args });
      this.#calls.set(id, { resolve, reject, onChunk, isSent: this.#isOpen });
    });
  }

  /** Be told the status and progress of a "workflow" or "fiber", even if it has finished. */
  follow(kind, id) {
    this.#unfinished[kind].add(String(id));
    if (this.#socket) this.#drop({ code: 1000, reason: "" }, 0); // It is asked for on connecting.
  }

  close() {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#drop({ code: 1000, reason: "" });
  }

  #connectIn(delay) {
    this.#timer = setTimeout(() => {
      const socket = (this.#socket = new WebSocket(this.#resumeUrl()));
      socket.onmessage = (event) => this.#receive(JSON.parse(event.data));
      socket.onerror = () => {}; // A close follows.
      socket.onclose = (event) => {
        this.#isClosed = event.code === 1008 || event.code >= 4000;
        if (performance.now() - this.#openedAt > STEADY) this.#failures = 0;
        const delay = Math.min(SHORTEST_DELAY * 2 ** this.#failures++, LONGEST_DELAY);
        this.#drop(event, delay * (0.5 + Math.random() / 2));
      };
    }, delay);
  }

  #resumeUrl() {
    const url = new URL(this.#url);
    url.searchParams.set("after", this.#seq);
    const ask = (key, values) => {
      for (const value of [...values].reverse().slice(0, MOST_OF_A_KIND)) {
        if (url.search.length < LONGEST_QUERY) url.searchParams.append(key, value);
      }
    };
    ask("stream", [...this.#streams].map(([id, index]) => `${id}:${index}`));
    ask("workflow_id", this.#unfinished.workflow);
    ask("fiber_id", this.#unfinished.fiber);
    return url;
  }

  #drop({ code, reason }, delay) {
    clearTimeout(this.#timer);
    if (this.#socket) {
      this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
    }
    this.#socket = null;
    this.#isOpen = false;
    this.#openedAt = Infinity;
    for (const [id, call] of this.#calls) {
      if (!call.isSent && !this.#isClosed) continue;
      this.#calls.delete(id);
      call.reject(new Error(`The connection closed (${code}) before the call was answered.`));
    }
    if (!this.#isClosed) this.#connectIn(delay);
    this.#emit("close", { code, reason, final: this.#isClosed });
  }

  #receive(frame) {
    const type = frame?.type;
    if (type === "cf_agent_identity") this.#open(frame);
    else if (type === "cf_agent_state") this.#showState(frame.state);
    else if (type === "rpc") this.#answer(frame);
    else if (!this.#trackPosition(frame)) return;
    // A broadcast may have any type, but must not pass for one of the client's own events.
    if (!["state", "open", "close", "message"].includes(type)) this.#emit(type, frame);
    this.#emit("message", frame);
  }

  #open(identity) {
    this.#isOpen = true;
    this.#openedAt = performance.now();
    for (const text of this.#unsent.splice(0)) this.#socket.send(text);
    for (const call of this.#calls.values()) call.isSent = true;
    if (!identity.stateFollows && this.state != null) this.#showState(null);
    this.#emit("open", identity);
  }

  #showState(state) {
    this.state = state;
    this.#emit("state", state);
  }

  #answer({ id, success, done, result, error }) {
    const call = this.#calls.get(id);
    if (!call) return;
    if (success && !done) return call.onChunk?.(result);
    this.#calls.delete(id);
    if (success) call.resolve(result);
    else call.reject(new Error(error));
  }

  /** Record the position to resume from. Returns false for a frame that was seen before. */
  #trackPosition(frame) {
    switch (frame?.type) {
      case "workflow_event":
      case "position":
        if (Number.isInteger(frame.seq)) this.#seq = frame.seq;
        break;
      case "gap":
        if (Number.isInteger(frame.seq)) this.#seq = frame.seq;
        else if (Number.isInteger(frame.index)) this.#streams.set(frame.stream, frame.index);
        else this.#streams.delete(frame.stream);
        break;
      case "workflow_status":
      case "fiber_status": {
        const kind = frame.type.replace("_status", "");
        const id = frame[`${kind}_id`];
        if (id === undefined) break;
        this.#unfinished[kind][FINISHED.has(frame.status) ? "delete" : "add"](String(id));
        break;
      }
      case "stream_reset":
        if (typeof frame.stream !== "string") break;
        if (this.#streams.has(frame.stream)) return false;
        // Every attempt of one source has the same id before the dash.
        for (const id of this.#streams.keys()) {
          if (id.split("-")[0] === frame.stream.split("-")[0]) this.#streams.delete(id);
        }
        this.#streams.set(frame.stream, 0);
        break;
      case "stream":
        if (!Number.isInteger(frame.index) || typeof frame.stream !== "string") break;
        if (frame.index < (this.#streams.get(frame.stream) ?? 0)) return false;
        this.#streams.set(frame.stream, frame.index + 1);
        break;
      case "stream_end":
        this.#streams.delete(frame.stream);
    }
    return true;
  }

  #emit(type, value) {
    for (const listener of [...(this.#listeners.get(type) ?? [])]) {
      try {
        listener(value);
      } catch (error) {
        setTimeout(() => {
          throw error; // Reported, without keeping the frame from the other listeners.
        });
      }
    }
  }
}
