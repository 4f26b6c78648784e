// A client for one agent instance. It reconnects by itself, and resumes where it left off.

const SHORTEST_DELAY = 250;
const LONGEST_DELAY = 10_000;
// A connection that lasts this long resets the backoff.
const STEADY = 5_000;
const MOST_OF_A_KIND = 100;
// Servers refuse a request line that is much longer.
const LONGEST_QUERY = 6_000;
const FINISHED = new Set(["complete", "errored", "terminated", "cancelled", "expired"]);
// The client's own events. A broadcast may have any type, but must not pass for one of these.
const OWN_EVENTS = new Set(["statuschange", "state", "open", "close", "message"]);
const REFUSED = 4403;
// The reason given to a socket whose login has ended. The browser may have a newer one by now, as
// after a change of password, so the client asks once more when that cookie has had time to come.
const ACCESS_ENDED = "Access has ended.";
const NEW_COOKIE_DELAY = 1_000;
// Silence is counted in ticks, not by the clock: a frozen tab has not yet read what came meanwhile.
const TICKS_PER_HEARTBEAT = 4;
const LOAD_TIMEOUT = 5_000;

const backoff = (failures) =>
  Math.min(SHORTEST_DELAY * 2 ** failures, LONGEST_DELAY) * (0.5 + Math.random() / 2);

/**
 * `agent` is the label in kebab case. Options: `url` of the sockets' root, more `query`, and the
 * seconds between two of the server's `heartbeat`s.
 */
export function connect(agent, name = "default", options = {}) {
  return new AgentClient(agent, name, options);
}

class AgentClient {
  /** The latest state. It is undefined until the first one comes. */
  state = undefined;

  #url;
  #socket = null;
  #status = "connecting";
  #heartbeat;
  #watchdog;
  #silentTicks = 0;
  #pageEvents;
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

  constructor(agent, name, { url = "/agents/", query = {}, heartbeat = 10 }) {
    if (typeof heartbeat !== "number" || !(heartbeat >= 0.1 && heartbeat <= 3600)) {
      throw new RangeError(`heartbeat must be from 0.1 to 3600 seconds, not ${heartbeat}.`);
    }
    this.#heartbeat = heartbeat;
    const path = [agent, name].map(encodeURIComponent).join("/");
    this.#url = new URL(`${String(url).replace(/\/?$/, "/")}${path}`, globalThis.location?.href);
    this.#url.protocol = this.#url.protocol.replace("http", "ws");
    this.#url.search = new URLSearchParams(query);
    this.#seq = this.#url.searchParams.get("after") ?? "latest";
    this.#connectIn(0);
    this.#watchPage();
  }

  /** "connecting", "live", "offline" (it keeps trying), "refused" or "closed". */
  get status() {
    return this.#status;
  }

  get #isOpen() {
    return this.#status === "live";
  }

  get #isClosed() {
    return this.#status === "refused" || this.#status === "closed";
  }

  /** Listen for a frame's type, or for one of `OWN_EVENTS`. Returns a remover. */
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
    if (this.#isClosed) throw this.#error("This client is closed.");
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
    // It is asked for on connecting.
    if (this.#socket) this.#drop({ code: 1000, reason: "" }, "connecting");
  }

  /**
   * Keep a page true: `load({signal})` reads and shows what the server has. It runs when the client
   * is live, after every gap, and after each frame of a type in `on`. Returns what stops this.
   */
  sync(load, { on = [] } = {}) {
    const sync = new Sync(this, load);
    const removers = ["open", "gap"].concat(on).map((type) => this.on(type, () => sync.request()));
    sync.request();
    return () => {
      for (const remove of removers) remove();
      sync.stop();
    };
  }

  /** If it is offline or was refused, try again now. */
  reconnect() {
    if (this.#status === "refused") {
      this.#connectIn(0);
      this.#watchPage();
      this.#setStatus("connecting");
    } else if (this.#status === "offline" && !this.#socket) this.#connectIn(0);
  }

  close() {
    if (this.#isClosed) this.#setStatus("closed");
    else this.#drop({ code: 1000, reason: "" }, "closed");
  }

  #watchPage() {
    this.#pageEvents = new AbortController();
    const options = { signal: this.#pageEvents.signal };
    globalThis.addEventListener?.("online", () => this.reconnect(), options);
    // The Back button can bring a page back as it was left, with a socket that has missed frames.
    const onShow = ({ persisted }) => persisted && this.#drop({ code: 1000, reason: "" }, "connecting");
    globalThis.addEventListener?.("pageshow", onShow, options);
  }

  #connectIn(delay) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      const socket = (this.#socket = new WebSocket(this.#resumeUrl()));
      socket.onmessage = (event) => this.#receive(JSON.parse(event.data));
      socket.onerror = () => {}; // A close follows.
      socket.onclose = (event) => this.#lose(event);
      this.#silentTicks = 0;
      this.#watchdog = setInterval(() => this.#tick(), (this.#heartbeat * 1000) / TICKS_PER_HEARTBEAT);
    }, delay);
  }

  #tick() {
    if (++this.#silentTicks < 2 * TICKS_PER_HEARTBEAT) return;
    this.#lose({ code: 1006, reason: "The server has gone silent." });
  }

  #lose(event) {
    const { code, reason } = event;
    if (performance.now() - this.#openedAt > STEADY) this.#failures = 0;
    const delay = backoff(this.#failures++);
    if (code === REFUSED && reason === ACCESS_ENDED) {
      this.#drop(event, "connecting", Math.max(delay, NEW_COOKIE_DELAY));
    } else if (code === REFUSED) this.#drop(event, "refused");
    else this.#drop(event, code === 1008 || code >= 4000 ? "closed" : "offline", delay);
  }

  #resumeUrl() {
    const url = new URL(this.#url);
    url.searchParams.set("after", this.#seq);
    url.searchParams.set("heartbeat", this.#heartbeat);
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

  #drop({ code, reason }, status, delay = 0) {
    clearTimeout(this.#timer);
    clearInterval(this.#watchdog);
    if (this.#socket) {
      this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
    }
    this.#socket = null;
    this.#openedAt = Infinity;
    const before = this.#status;
    this.#status = status;
    const final = this.#isClosed;
    for (const [id, call] of this.#calls) {
      if (!call.isSent && !final) continue;
      this.#calls.delete(id);
      call.reject(this.#error(`The connection closed (${code}) before the call was answered.`));
    }
    if (final) {
      this.#unsent = []; // Their calls are rejected, so a later `reconnect` must not send them.
      this.#pageEvents.abort();
    } else this.#connectIn(delay);
    if (status !== before) this.#emit("statuschange", status);
    this.#emit("close", { code, reason, final });
  }

  #setStatus(status) {
    if (status !== this.#status) this.#emit("statuschange", (this.#status = status));
  }

  /** An error of the connection, which its `status` tells apart from that of a method. */
  #error(message) {
    return Object.assign(new Error(message), { status: this.#isClosed ? this.#status : "offline" });
  }

  #receive(frame) {
    this.#silentTicks = 0;
    const type = frame?.type;
    if (type === "agents_heartbeat") return;
    if (type === "cf_agent_identity") this.#open(frame);
    else if (type === "cf_agent_state") this.#showState(frame.state);
    else if (type === "rpc") this.#answer(frame);
    else if (!this.#trackPosition(frame)) return;
    if (!OWN_EVENTS.has(type)) this.#emit(type, frame);
    this.#emit("message", frame);
  }

  #open(identity) {
    this.#openedAt = performance.now();
    for (const text of this.#unsent.splice(0)) this.#socket.send(text);
    for (const call of this.#calls.values()) call.isSent = true;
    this.#setStatus("live");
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

/** Runs `load` whenever it is requested, one run at a time, until a run succeeds. */
class Sync {
  #client;
  #load;
  #isWanted = false;
  #isRunning = false;
  #failures = 0;
  #timer;

  constructor(client, load) {
    this.#client = client;
    this.#load = load;
  }

  request() {
    this.#isWanted = true;
    this.#runIn(0); // Not at once, so that frames which come together share a run.
  }

  stop() {
    this.#load = null;
    clearTimeout(this.#timer);
  }

  #runIn(delay) {
    if (this.#isRunning || !this.#load) return;
    this.#timer ??= setTimeout(() => this.#run(), delay);
  }

  async #run() {
    this.#timer = undefined;
    // What is read while there is no socket could be outdated unnoticed. Opening asks again.
    if (this.#client.status !== "live") return;
    this.#isWanted = false;
    this.#isRunning = true;
    try {
      // A fetch can hang for minutes on a connection that the network has dropped.
      const signal = AbortSignal.timeout(LOAD_TIMEOUT * (this.#failures + 1));
      const timeout = new Promise((_, reject) => (signal.onabort = () => reject(signal.reason)));
      timeout.catch(() => {});
      await Promise.race([this.#load({ signal }), timeout]);
      this.#failures = 0;
    } catch (error) {
      console.warn("The page could not be brought up to date, and will try again.", error);
      this.#isWanted = true;
      this.#failures++;
    }
    this.#isRunning = false;
    if (this.#isWanted) this.#runIn(this.#failures && backoff(this.#failures - 1));
  }
}
