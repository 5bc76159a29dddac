// Puts an exchange on the page. Model text goes only through markdown-it or into text nodes.

const isWebAddress = (url) => /^https?:\/\//i.test(url ?? "");

// Raw HTML stays text, and images are off: loading one would send its URL's data to a stranger.
const markdown = markdownit({ html: false, linkify: true }).disable("image");
markdown.validateLink = isWebAddress;

function sourceItem({ url, title }) {
  const item = document.createElement("li");
  if (isWebAddress(url)) {
    item.append(Object.assign(document.createElement("a"), { href: url, textContent: title || url }));
  } else {
    item.textContent = title || url || "An attached document";
  }
  return item;
}

// Writing the same text again would clear the reader's selection.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const rendered = new WeakMap();

function renderAnswer(article, { text, sources }) {
  const content = JSON.stringify([text, sources]);
  if (rendered.get(article) === content) return;
  rendered.set(article, content);
  const distinctSources = new Map(sources.map((source) => [source.url ?? source.title, source]));
  article.querySelector(".answer").innerHTML = markdown.render(text);
  article.querySelector(".sources").replaceChildren(...[...distinctSources.values()].map(sourceItem));
  for (const link of article.querySelectorAll("a")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer nofollow" });
  }
}

export function createArticle() {
  return document.querySelector("template").content.firstElementChild.cloneNode(true);
}

export function renderExchange(article, exchange, { isLast }) {
  article.ariaBusy = String(exchange.live);
  setText(article.querySelector(".question"), exchange.question);
  setText(article.querySelector(".reasoning p"), exchange.reasoning);
  article.querySelector(".reasoning").hidden = !exchange.reasoning;
  renderAnswer(article, exchange);
  setText(article.querySelector(".notice"), exchange.notice);
  setText(article.querySelector(".action"), exchange.action);
  article.querySelector(".action").hidden = !(isLast && exchange.action);
}
