// A question stays in its box, and in sessionStorage, until the server has it. It has a key, so it
// can be sent again after a dropped connection or a reload, and still be asked only once.

const WHY_NOT = {
  offline: "You are offline. Your question will be sent when the connection is back.",
  refused: "You are signed out. Sign in, and your question will be sent.",
};

export function sendQuestions(assistant, form, storageKey, notify) {
  const box = form.question;
  let unsent = JSON.parse(sessionStorage.getItem(storageKey));
  if (unsent) box.value = unsent.text;

  function keep(question) {
    unsent = question;
    sessionStorage.setItem(storageKey, JSON.stringify(question));
  }

  async function send() {
    const question = unsent;
    if (!question?.key) return;
    notify(WHY_NOT[assistant.status]);
    if (assistant.status !== "live") return;
    try {
      await assistant.call("ask", [question.text, question.key]);
      if (unsent !== question) return;
      keep(null);
      box.value = "";
    } catch (error) {
      if (error.status) return; // The connection dropped, and its return sends this again.
      if (unsent === question) keep({ text: question.text });
      notify(error.message);
    }
  }

  box.addEventListener("input", () => {
    keep({ text: box.value });
    notify();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    if (!unsent?.key || unsent.text !== box.value) keep({ text: box.value, key });
    send();
  });
  assistant.on("statuschange", send);
}
