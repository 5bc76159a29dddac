// The server holds the conversation. Every request returns all of it, and the page shows that.

import { follow } from "./follow.js";
import { createArticle, renderExchange } from "./render.js";

const RETRY_DELAY = 1000;
const REQUEST_TIMEOUT = 20_000;

const main = document.querySelector("main");
const conversation = document.querySelector("#conversation");
const form = document.querySelector("#ask");
const { question, send, stop, csrfmiddlewaretoken } = form.elements;

const articles = new Map(); // by the exchange's id
let exchanges = [];
let followed = null; // the live exchange, and the function that leaves it
let unsent = null; // the last question that the server has not confirmed, and its token
let problem = "";
let isSending = false;
let isStopping = false;
let isDrawDue = false;
let lastClose = -RETRY_DELAY;
let mainHeight = main.clientHeight;
let lastRequest = Promise.resolve();

function draw(changed = exchanges) {
  const isAtBottom = main.scrollHeight - main.scrollTop - main.clientHeight < 40;
  for (const exchange of changed) {
    if (!articles.has(exchange.id)) articles.set(exchange.id, conversation.appendChild(createArticle()));
    renderExchange(articles.get(exchange.id), exchange, { isLast: exchange === exchanges.at(-1) });
  }
  const isLive = exchanges.some((exchange) => exchange.live);
  document.querySelector("#problem").textContent = problem;
  stop.hidden = !isLive;
  stop.disabled = isStopping;
  send.disabled = isSending || (isLive && !isStopping);
  if (isAtBottom) main.scrollTop = main.scrollHeight;
}

function drawLastSoon() {
  if (isDrawDue) return;
  isDrawDue = true;
  requestAnimationFrame(() => {
    isDrawDue = false;
    draw(exchanges.slice(-1));
  });
}

function show(latest) {
  // The exchange that is being followed holds more text than the server has saved.
  const isFollowed = (exchange) => exchange.live && exchange.key === followed?.exchange.key;
  exchanges = latest.map((exchange) => (isFollowed(exchange) ? followed.exchange : exchange));
  for (const [id, article] of articles) {
    if (!exchanges.some((exchange) => exchange.id === id)) {
      article.remove();
      articles.delete(id);
    }
  }
  const live = exchanges.find((exchange) => exchange.live);
  if (live !== followed?.exchange) {
    followed?.leave();
    problem = ""; // it was about the conversation as it stood before
    followed = live && { exchange: live, leave: follow(live, { onChange: drawLastSoon, onClose }) };
  }
  draw();
}

/** Resolves to what went wrong, or to "". Requests go one at a time, so a question waits for a Stop. */
function request(url, fields) {
  const options = fields && {
    method: "POST",
    headers: { "X-CSRFToken": csrfmiddlewaretoken.value },
    body: new URLSearchParams(fields),
  };
  lastRequest = lastRequest.then(async () => {
    let response;
    try {
      response = await fetch(url, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT) });
      const reply = await response.json();
      show(reply.exchanges);
      return reply.problem;
    } catch {
      return response ? `The site answered with an error (${response.status}).` : "The site cannot be reached.";
    }
  });
  return lastRequest;
}

// Fetches the saved answer. If the server still calls it live, `show` follows it again from its start.
async function onClose() {
  await new Promise((resolve) => setTimeout(resolve, lastClose + RETRY_DELAY - performance.now()));
  lastClose = performance.now();
  followed?.leave();
  followed = null;
  if (await request("/exchanges")) onClose();
}

async function post(url, fields = {}) {
  problem = "";
  draw();
  problem = await request(url, fields);
}

function randomToken() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const text = question.value;
  question.focus();
  if (isSending || !text.trim()) return;
  // The same token again, in case the first try arrived and only its reply was lost.
  if (unsent?.question !== text) unsent = { question: text, token: randomToken() };
  isSending = true;
  await post("/ask", unsent);
  isSending = false;
  if (!problem) {
    unsent = null;
    if (question.value.startsWith(text)) question.value = question.value.slice(text.length);
    main.scrollTop = main.scrollHeight;
  }
  draw();
});

stop.addEventListener("click", async () => {
  question.focus();
  isStopping = true;
  await post(`/answers/${exchanges.at(-1).key}/stop`);
  isStopping = false;
  draw();
});

conversation.addEventListener("click", async (event) => {
  if (!event.target.matches(".action")) return;
  await post(`/answers/${exchanges.at(-1).key}/continue`);
  draw();
});

question.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
});

// A growing input or a phone's keyboard must not hide the end of the conversation.
new ResizeObserver(() => {
  main.scrollTop += Math.max(0, mainHeight - main.clientHeight);
  mainHeight = main.clientHeight;
}).observe(main);

// Another tab may have asked something, or started a new chat.
addEventListener("focus", () => request("/exchanges"));

show(JSON.parse(document.querySelector("#exchanges").textContent));
