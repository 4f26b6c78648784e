// The page is drawn from the agent's `messages`, which it reads again after each change and each
// gap. So a refresh, a second tab and a dropped connection need no code of their own.

import { connect } from "agents";
import { showConnection } from "connection";
import { sendQuestions } from "outbox";

const [chat, log, welcome, form, stop, clear, earlier, notice] =
  ["chat", "log", "welcome", "ask", "stop", "clear", "earlier", "notice"].map((id) => document.getElementById(id));
const assistant = connect("assistant", chat.dataset.name);
showConnection(assistant);
sendQuestions(assistant, form, `question of ${chat.dataset.name}`, notify);

let conversation = { messages: [] };
const drafts = new Map(); // What the model is sending, by run and step.

assistant.sync(
  async () => {
    const latest = await assistant.call("messages");
    // Earlier pages stay, if this one joins them.
    const overlap = conversation.messages.findIndex(({ id }) => id === latest.messages[0]?.id);
    const kept = conversation.messages.slice(0, Math.max(overlap, 0));
    const has_more = kept.length ? conversation.has_more : latest.has_more;
    conversation = { ...latest, has_more, messages: [...kept, ...latest.messages] };
    draw();
  },
  { on: ["chat_changed", "workflow_status", "approval_status"] },
);

assistant.on("stream_reset", ({ workflow_id, step }) => drafts.delete(`${workflow_id} ${step}`));
let nextPaint;
assistant.on("stream", ({ workflow_id, step, occurrence, index, chunk }) => {
  const key = `${workflow_id} ${step}`;
  drafts.set(key, { occurrence, text: (index ? (drafts.get(key)?.text ?? "") : "") + chunk });
  cancelAnimationFrame(nextPaint);
  nextPaint = requestAnimationFrame(draw);
});

// Drawing. Text goes in through textContent alone, so nothing that a model writes becomes markup.

function draw() {
  const page = document.documentElement;
  const wasAtTheEnd = page.scrollHeight - page.scrollTop - page.clientHeight < 80;

  // Only what differs is replaced, so that a selection or a click survives the next token.
  const elements = conversation.messages.flatMap((message) => [...elementsOf(message)]);
  elements.forEach((element, index) => {
    const shown = log.children[index];
    if (!shown) log.append(element);
    else if (!shown.isEqualNode(element)) shown.replaceWith(element);
  });
  while (log.children.length > elements.length) log.lastChild.remove();

  welcome.hidden = elements.length > 0;
  clear.disabled = !elements.length;
  stop.hidden = !conversation.is_busy;
  earlier.hidden = !conversation.has_more;
  if (wasAtTheEnd) page.scrollTop = page.scrollHeight;
}

function* elementsOf({ role, parts, status, error, approvals, stream, workflow_id }) {
  if (role === "user") return yield paragraph("question", parts[0].text);
  // The calls of one response start together, so one that is answered waits for the others.
  const open = parts.filter((part) => part.status === "running").length;
  const asking = approvals.length < open ? "held" : "asking";
  for (const part of parts) {
    if (part.type === "text") yield paragraph("reply", part.text.trim());
    else if (part.status !== "running") yield callCard(part, part.status);
    else yield callCard(part, approvals.length ? asking : status === "waiting" ? "waiting" : "running");
  }
  yield* approvals.map(requestCard);

  if (error) return yield paragraph("alert", error);
  if (status === "stopped") return yield paragraph("ending", "Stopped");
  if (!stream || parts.some((part) => part.status === "running")) return;
  const draft = drafts.get(`${workflow_id} ${stream.step}`);
  const isNew = draft?.occurrence >= stream.occurrence && draft.text.trim();
  if (isNew && status === "running") yield paragraph("reply draft", draft.text.trimStart());
  else yield paragraph("activity", ACTIVITIES[status]);
}

const ACTIVITIES = {
  queued: "Waiting for its turn. To go on now, press Stop and ask again",
  running: "Thinking",
  waiting: "That did not work. Trying again",
  paused: "Paused by our staff",
};
const BADGES = {
  running: "Working",
  asking: "Waiting for you",
  held: "On hold until all are answered",
  waiting: "Waiting for our staff",
  complete: "Done",
  failed: "Not done",
  denied: "Not done",
  interrupted: "Interrupted",
};

function paragraph(className, textContent) {
  return Object.assign(document.createElement("p"), { className, textContent });
}

function card(template, data, texts) {
  const element = document.getElementById(template).content.firstElementChild.cloneNode(true);
  Object.assign(element.dataset, data);
  for (const [name, text] of Object.entries(texts)) element.querySelector(`.${name}`).textContent = text;
  return element;
}

const callCard = ({ label, outcome }, status) => card("call", { status }, { label, outcome, badge: BADGES[status] });
const requestCard = ({ id, title }) => card("request", { id }, { title });

// The buttons. These are the agent's @rpc methods.

function notify(text = "") {
  Object.assign(notice, { textContent: text, hidden: !text });
}

async function call(method, ...args) {
  // A call would wait for the connection, and might then stop or clear what came meanwhile.
  if (assistant.status !== "live") return notify("That needs a connection. Try again when you are back.");
  notify();
  return assistant.call(method, args).catch((error) => notify(error.message));
}

async function showEarlier() {
  const first = conversation.messages[0]?.id;
  const page = await call("messages", first);
  if (!page || conversation.messages[0]?.id !== first) return;
  conversation = { ...conversation, has_more: page.has_more, messages: [...page.messages, ...conversation.messages] };
  draw();
}

form.addEventListener("submit", () => scrollTo(0, document.documentElement.scrollHeight));
chat.addEventListener("click", ({ target, detail }) => {
  if (detail > 1) return; // The second click of two may land on what has taken the button's place.
  if (target === clear) call("clear");
  else if (target === stop) call("stop");
  else if (target === earlier) showEarlier();
  else if (target.matches(".request button")) {
    call("decide", Number(target.closest(".request").dataset.id), target.value === "yes");
  } else if (target.matches(".suggestion")) {
    form.question.value = target.textContent;
    form.requestSubmit();
  }
});
