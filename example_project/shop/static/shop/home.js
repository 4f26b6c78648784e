import { connect } from "agents";
import { showConnection } from "connection";

const shop = connect("shop", "default");
showConnection(shop);

// The agent's state: on connecting, and after every change.

shop.on("state", (state) => {
  for (const figure of document.querySelectorAll("[data-state]")) {
    const text = String(state[figure.dataset.state]);
    if (figure.textContent === text) continue;
    figure.textContent = text;
    figure.animate({ opacity: [0.3, 1] }, 600);
  }
});

// Orders and the import. Django renders the page again when a frame says that something has moved
// on, and after any time without a connection.

const CHANGES = ["orders_changed", "workflow_status", "workflow_progress", "approval_status", "fiber_status"];
const TOKEN = "[name=csrfmiddlewaretoken]";

shop.sync(refresh, { on: CHANGES });

async function refresh({ signal }) {
  const html = await fetch(location.href, { redirect: "error", signal })
    .then((response) => response.ok && response.text())
    .catch(() => null);
  document.getElementById("stale").hidden = Boolean(html);
  if (!html) throw new Error("The page could not be fetched."); // So that it is tried again.

  const fresh = new DOMParser().parseFromString(html, "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    update(region, fresh.getElementById(region.id));
  }
  // Signing in again changes the token.
  const token = fresh.querySelector(TOKEN).value;
  for (const input of document.querySelectorAll(TOKEN)) input.value = token;
}

const markup = (element) => element.outerHTML.replaceAll(element.querySelector(TOKEN)?.value ?? "", "");

/** Replace only the children that differ, so that a reason being typed in another card stays. */
function update(region, fresh) {
  const wanted = [...fresh.children].map((child) => {
    const shown = document.getElementById(child.id);
    return shown && ("keep" in shown.dataset || markup(shown) === markup(child)) ? shown : child;
  });
  for (const child of [...region.children]) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, index) => {
    if (region.children[index] !== child) region.insertBefore(child, region.children[index] ?? null);
  });
}

// Cancelling calls an @rpc method.

document.getElementById("import").addEventListener("click", ({ target }) => {
  // If the connection is lost, the badge says so, and the button stays for another try.
  if (target.id === "cancel-import") shop.call("cancel_import", [target.value]).catch(console.warn);
});
