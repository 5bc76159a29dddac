const form = document.querySelector("#ask");
const [send, stop] = form.querySelectorAll("button");

// EventSource cannot POST. Each event's JSON is on one line, so reading them takes little.
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}

function addExchange(question) {
  const article = document.querySelector("template").content.firstElementChild.cloneNode(true);
  article.querySelector(".question").textContent = question;
  document.querySelector(".welcome").before(article);
  article.scrollIntoView({ block: "end" });
  return article;
}

// Model text only ever goes into text nodes, so HTML in it is shown and not run.
async function show(response, article) {
  const [reasoning, answer, notice] = article.querySelectorAll(".reasoning p, .answer, .notice");
  for await (const event of events(response)) {
    const following = innerHeight + scrollY > document.body.scrollHeight - 40;
    switch (event.type) {
      case "response_start": notice.textContent = ""; break;
      case "reasoning_delta": reasoning.append(event.text); break;
      case "text_delta": case "refusal_delta": answer.append(event.text); break;
      case "restart": reasoning.textContent = answer.textContent = ""; break;
      case "retrying": notice.textContent = `${event.cause.message} Retrying (${event.attempt} of ${event.budget})…`; break;
      case "end": return event.error?.message ?? "";
    }
    if (following) scrollTo(0, document.body.scrollHeight);
  }
  throw new Error("the stream closed before its end event");
}

form.addEventListener("submit", async (submit) => {
  submit.preventDefault();
  if (send.hidden || !form.question.value.trim()) return;
  const body = new FormData(form), abort = new AbortController();
  const article = addExchange(form.question.value.trim()), notice = article.querySelector(".notice");
  form.reset();
  stop.onclick = () => abort.abort();
  [send.hidden, stop.hidden, article.ariaBusy] = [true, false, "true"];
  try {
    const response = await fetch(form.action, { method: "POST", body, signal: abort.signal });
    notice.textContent = response.ok ? await show(response, article) : `The site answered ${response.status}.`;
  } catch {
    notice.textContent = abort.signal.aborted ? "The answer was stopped." : "The connection to the site was lost.";
  }
  [send.hidden, stop.hidden, article.ariaBusy] = [false, true, "false"];
  form.question.focus();
});

form.question.addEventListener("keydown", (key) => {
  if (key.key === "Enter" && !key.shiftKey && !key.isComposing) {
    key.preventDefault();
    form.requestSubmit();
  }
});

scrollTo(0, document.body.scrollHeight);
