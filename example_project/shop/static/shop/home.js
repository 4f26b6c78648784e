import { connect } from "agents";

const shop = connect("shop", "default");

// The connection. It comes back by itself.

const connection = document.getElementById("connection");

function showConnection(status, text) {
  connection.dataset.status = status;
  connection.textContent = text;
}
shop.on("open", () => showConnection("live", "Live"));
shop.on("close", () => showConnection("offline", "Offline"));

// The agent's state: on connecting, and after every change.

shop.on("state", (state) => {
  for (const figure of document.querySelectorAll("[data-state]")) {
    const text = String(state[figure.dataset.state]);
    if (figure.textContent === text) continue;
    figure.textContent = text;
    figure.animate({ opacity: [0.3, 1] }, 600);
  }
});

// Refunds. A frame says which one has moved on, and Django renders its card again.

const latestRequests = new Map();

async function refreshCard(id) {
  const card = document.getElementById(id);
  if (!card) return;
  const request = fetch(card.dataset.url, { redirect: "error" })
    .then((response) => (response.ok ? response.text() : null))
    .catch(() => null); // The server is away. Reconnecting refreshes the card.
  latestRequests.set(id, request);
  const html = await request;
  if (html && latestRequests.get(id) === request) document.getElementById(id).outerHTML = html;
}

for (const type of ["workflow_status", "workflow_progress", "approval_status", "order_changed"]) {
  shop.on(type, (frame) => refreshCard(frame.workflow_id));
}

// A refund may have ended while the page was not connected.
shop.on("open", () => {
  const unfinished = '.order[data-status="refunding"], .order[data-run-status="running"]';
  for (const card of document.querySelectorAll(unfinished)) refreshCard(card.id);
});

// The import. The bar from {% agent_progress %} moves by itself. Cancelling calls an @rpc method.

const cancel = document.getElementById("cancel-import");
cancel.addEventListener("click", () => shop.call("cancel_import", [cancel.value]));
