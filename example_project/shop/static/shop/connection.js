// The badge of connection.html, which says whether what the page shows is up to date.

const TEXTS = { connecting: "Connecting", live: "Live", offline: "Offline", refused: "Signed out" };

export function showConnection(agent) {
  const badge = document.getElementById("connection");
  agent.on("statuschange", (status) => {
    badge.dataset.status = status;
    badge.textContent = TEXTS[status] ?? TEXTS.offline;
    document.getElementById("sign-in").hidden = status !== "refused";
  });
  // The user may have signed in again in another tab.
  addEventListener("focus", () => agent.reconnect());
}
