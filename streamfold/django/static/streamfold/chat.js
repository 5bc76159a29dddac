// The server renders everything. This fetches the page again and patches it in place, and while an
// answer is live it takes that answer's blocks from the events of protocol="html".
"use strict";
{
  const POLL = 1000; // ms
  const POLL_WHILE_FOLLOWING = 15_000; // a connection can die with no error
  const TIMEOUT = 20_000;
  const SLOWEST_UPLOAD = 10; // bytes per ms
  const CATCH_UP = 2000;
  const LONG_SILENCE = 4000;
  // Over HTTP/1.1 a browser has six connections to a site for all its windows, and Stop needs one.
  const MOST_FOLLOWERS = 3;

  const byId = (name) => document.getElementById(`sf-${name}`);
  const word = (name) => byId("words").content.getElementById(name).textContent;
  const [scroller, transcript, form] = ["scroller", "transcript", "composer"].map(byId);
  const { message, picker, attach, stop, send, csrfmiddlewaretoken: csrf } = form.elements;
  const page = transcript.dataset;
  const lastOf = (selector, root = transcript) => [...root.querySelectorAll(selector)].at(-1);
  const hasSelection = () => !getSelection().isCollapsed && transcript.contains(getSelection().anchorNode);
  const touchOnly = matchMedia("(hover: none) and (pointer: coarse)");

  // Patching. A node that stays keeps its selection, its scroll position and the focus.

  const isAlike = (a, b) => a.nodeName === b.nodeName && a.id === b.id && a.className === b.className;

  function patch(node, wanted, stays) {
    if (node === wanted || node.isEqualNode(wanted)) return;
    if (node instanceof CharacterData) {
      let same = 0;
      while (same < node.length && node.data[same] === wanted.data[same]) same++;
      node.replaceData(same, node.length, wanted.data.slice(same));
      return;
    }
    for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
      const value = wanted.getAttribute(name);
      if (name === "open" || value === node.getAttribute(name)) continue;
      if (value === null) node.removeAttribute(name);
      else node.setAttribute(name, value);
    }
    patchChildren(node, [...wanted.childNodes], stays);
  }

  function patchChildren(parent, children, stays) {
    let next = parent.firstChild;
    const removeUpTo = (end) => {
      while (next !== end) {
        const node = next;
        next = node.nextSibling;
        if (!stays?.(node)) node.remove();
      }
    };
    for (const wanted of children) {
      let match = next;
      while (match && !isAlike(match, wanted)) match = wanted instanceof Element ? match.nextSibling : null;
      if (match) {
        removeUpTo(match);
        next = match.nextSibling;
        patch(match, wanted, stays);
      } else {
        parent.insertBefore(wanted.cloneNode(true), next);
      }
    }
    removeUpTo(null);
  }

  // Scrolling. The end stays in view until the visitor scrolls up at all, selects or unfolds something.

  let showsEnd = true;
  let lastTop = 0;

  function noteScroll() {
    const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    if (scroller.scrollTop < lastTop && below > 1) showsEnd = false;
    if (scroller.scrollTop > lastTop && below < 40) showsEnd = true;
    lastTop = scroller.scrollTop;
  }

  function keepingEndInView(change) {
    noteScroll(); // its event may not have come yet
    change?.();
    if (showsEnd) scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
  }

  scroller.addEventListener("scroll", noteScroll);
  // A smooth scroll starts too slowly to be seen before the next text would undo it.
  scroller.addEventListener("wheel", (event) => (showsEnd &&= event.deltaY >= 0 || !lastTop), { passive: true });
  scroller.addEventListener("click", (event) => (showsEnd &&= !event.target.closest("summary")));
  document.addEventListener("selectionchange", () => (showsEnd &&= !hasSelection()));
  new ResizeObserver(() => keepingEndInView()).observe(scroller);

  // Problems

  let outage = ""; // why the page could not be fetched: "unreachable" or "login"
  let problem = null; // what came of the visitor's last action

  function report(text, isOver = () => false) {
    problem = text ? { text, isOver } : null;
    showProblem();
  }

  function showProblem() {
    if (problem?.isOver()) problem = null;
    const text = outage === "login" ? "" : outage ? word(outage) : (problem?.text ?? "");
    if (byId("problem").textContent !== text) byId("problem").textContent = text;
    byId("problem").hidden = !text;
    byId("login").hidden = outage !== "login";
  }

  // The page

  let timer;
  let lastAsked = 0;
  let lastAnswered = 0;
  let deleted; // the chat that the visitor has just deleted here, which is no news

  const request = (url, options, time = TIMEOUT) =>
    fetch(url, { redirect: "manual", signal: AbortSignal.timeout(time), ...options }).catch(() => null);

  const here = () => location.pathname + location.search;

  /** Shows the page as it is now, or another in its place. */
  async function refresh(url = here()) {
    const number = ++lastAsked;
    const from = here();
    const response = await request(url);
    const html = response?.ok ? await response.text().catch(() => "") : "";
    if (from !== here() || (url === from && number < lastAnswered)) return; // a later reply came first
    lastAnswered = number;
    if (response?.status === 404 && url !== page.root) {
      const isNews = page.chat !== deleted;
      await refresh(page.root);
      if (isNews && !outage) report(word("gone"));
      return;
    }
    const fetched = new DOMParser().parseFromString(html, "text/html");
    if (fetched.getElementById(transcript.id)) {
      outage = "";
      moveTo(url);
      show(fetched);
    } else {
      const isLogin = response?.type === "opaqueredirect" || [401, 403].includes(response?.status);
      outage = isLogin ? "login" : "unreachable";
    }
    update();
  }

  function moveTo(url) {
    if (url === here()) return;
    storeDraft(location.pathname, null);
    history.replaceState(null, "", url);
    message.value ||= storedDraft(url).text ?? "";
    saveDraft();
  }

  function show(fetched) {
    const { answer } = fetched.getElementById(transcript.id).dataset;
    const goesOn = answer && answer === page.answer;
    // Stored text in flight is a little behind the events, and lacks its reasoning.
    const [shown, stored] = [transcript, fetched].map((root) => lastOf(".sf-exchange > .sf-answer", root));
    if (goesOn && (follower?.isDrawing || textLength(stored.children) < textLength(shown.children))) {
      stored.replaceWith(shown.cloneNode(true));
    }
    const stays = (node) => goesOn && node.className === "sf-reasoning";
    const focused = document.activeElement;
    keepingEndInView(() => {
      for (const region of document.querySelectorAll("[data-refresh]")) {
        patch(region, fetched.getElementById(region.id) ?? region, stays);
      }
    });
    if (!focused.isConnected) placeFocus();
    document.title = fetched.title;
    csrf.value = fetched.getElementById(form.id).elements[csrf.name].value;
  }

  function textLength(blocks) {
    const texts = [...blocks].filter((block) => !block.matches(".sf-reasoning, .sf-sources"));
    return texts.reduce((sum, block) => sum + block.textContent.length, 0);
  }

  function placeFocus() {
    // The input would clear a selection, and on a phone bring up the keyboard over the answer.
    const exchange = (touchOnly.matches || hasSelection()) && lastOf(".sf-exchange");
    (exchange || message).focus({ preventScroll: true });
  }

  function update() {
    if (page.state === "idle" && document.activeElement === stop) placeFocus();
    stop.hidden = page.state === "idle";
    showProblem();
    if (follower && (document.hidden || follower.answer !== page.answer)) leave();
    if (follower) follower.draw();
    else if (page.answer && page.answer !== polled && !outage && !document.hidden) follow();
    pollLater();
  }

  function pollLater() {
    clearTimeout(timer);
    if (document.hidden || outage === "login" || (page.state === "idle" && !outage)) return;
    timer = setTimeout(() => refresh(), follower?.hasBegun && !outage ? POLL_WHILE_FOLLOWING : POLL);
  }

  function comeBack() {
    polled = "";
    if (document.hidden) update();
    else refresh();
  }

  addEventListener("focus", comeBack);
  document.addEventListener("visibilitychange", comeBack);

  // A live answer

  let follower = null;
  let polled = ""; // an answer whose events this window does without
  const windows = new BroadcastChannel("streamfold-followers");

  function follow() {
    const source = new EventSource(`${page.chat}events/?protocol=html`);
    // The changes go to a copy, because they start from nothing and the page already shows text.
    const copy = document.createElement("div");
    const self = (follower = { source, answer: page.answer, laterFollowers: 0, draw });
    let firstChange, frame, silence, isSilent;

    function draw() {
      frame = null;
      if (follower !== self || !self.hasBegun) return;
      copy.normalize();
      const [answer, notice] = copy.children;
      const shown = lastOf(".sf-exchange > .sf-answer");
      const blocks = [...[...shown.children].slice(0, page.settled), ...answer.children];
      // It may stay shorter, if the answer has started again.
      const hasCaughtUp = () =>
        textLength(blocks) >= textLength(shown.children) || performance.now() > firstChange + CATCH_UP;
      self.isDrawing ||= firstChange && hasCaughtUp();
      const text = notice.textContent || (isSilent && word("silent"));
      keepingEndInView(() => {
        if (self.isDrawing) patchChildren(shown, blocks);
        patchChildren(lastOf(".sf-exchange > .sf-notice"), text ? [new Text(text)] : []);
      });
    }

    function noteEvent() {
      isSilent = false;
      clearTimeout(silence);
      silence = setTimeout(() => {
        isSilent = true;
        draw();
      }, LONG_SILENCE);
    }

    source.addEventListener("begin", (event) => {
      if (!event.lastEventId.startsWith(self.answer)) return finish(); // a later answer has taken its place
      copy.innerHTML = event.data;
      self.hasBegun = true;
      noteEvent();
      pollLater();
    });
    source.addEventListener("change", (event) => {
      const template = document.createElement("template");
      template.innerHTML = event.data;
      const change = template.content.firstChild;
      const [, how, selector] = change.getAttribute("hx-swap-oob").match(/(\w+):(.*)/);
      for (const target of copy.querySelectorAll(selector)) {
        if (how === "delete") target.remove();
        else if (how === "innerHTML") target.innerHTML = change.innerHTML;
        else target.insertAdjacentHTML(how, change.innerHTML);
      }
      noteEvent();
      firstChange ??= performance.now();
      frame ??= requestAnimationFrame(draw);
    });
    source.addEventListener("end", finish);
    source.addEventListener("error", () => {
      leave();
      pollLater();
    });
    source.addEventListener("open", () => windows.postMessage(null));

    function finish() {
      draw();
      polled = self.answer;
      leave();
      refresh();
    }
  }

  function leave() {
    follower.source.close();
    follower = null;
  }

  windows.addEventListener("message", () => {
    if (!follower || ++follower.laterFollowers < MOST_FOLLOWERS) return;
    polled = follower.answer;
    leave();
    pollLater();
  });

  // Posts

  /** Gives the response, or null if there was none. */
  async function post(url, fields = [], options = {}) {
    const attempt = () => {
      const body = new FormData();
      for (const field of [[csrf.name, csrf.value], ...fields]) body.append(...field);
      const bytes = fields.reduce((sum, [, value]) => sum + (value.size ?? 0), 0);
      return request(url, { method: "POST", body, ...options }, TIMEOUT + Math.ceil(bytes / SLOWEST_UPLOAD));
    };
    const response = await attempt();
    if (response?.status !== 403) return response;
    await refresh(); // for a new CSRF token, or to learn that the login is gone
    return outage ? response : attempt();
  }

  async function reportFailure(response, isOver = () => false) {
    const isPlain = response?.headers.get("Content-Type")?.startsWith("text/plain");
    const reason = isPlain && (await response.text().catch(() => ""));
    const { chat } = page;
    await refresh();
    if (outage === "login" || chat !== page.chat) return; // each has its own notice
    if (response?.status === 409) report(word("wait"), () => page.state === "idle");
    else report(reason || word(response?.status === 413 ? "oversize" : "unconfirmed"), isOver);
  }

  let acting = Promise.resolve();

  async function act(button) {
    const { state, answer } = page;
    report("");
    placeFocus();
    showsEnd ||= button !== stop && !hasSelection();
    button.ariaDisabled = "true";
    const response = await post(page.chat + button.dataset.post, button.value ? [[button.name, button.value]] : []);
    if (response?.ok) await refresh();
    else await reportFailure(response, () => page.state !== state || page.answer !== answer);
    button.ariaDisabled = null;
  }

  async function deleteChat({ delete: url, confirm: question }) {
    if (!confirm(question)) return;
    report("");
    deleted = url;
    const response = await post(`${url}delete/`);
    if (response?.type !== "opaqueredirect" && response?.status !== 404) return reportFailure(response);
    storeDraft(url, null);
    await refresh(url === page.chat ? page.root : here());
  }

  document.addEventListener("click", (event) => {
    const button = event.target.closest("[data-post], [data-delete], [data-carry]");
    // The second of two clicks could land on a button that has moved there, such as the next Approve.
    if (!button || event.detail > 1 || button.ariaDisabled) return;
    if (button.dataset.post) acting = act(button);
    else if (button.dataset.delete) deleteChat(button.dataset);
    else {
      const texts = new Set([button.dataset.carry, storedDraft(page.root).text]);
      storeDraft(page.root, { text: [...texts].filter(Boolean).join("\n\n") });
    }
  });

  // The message. It stays in the input until the server has accepted it.

  let files = [];
  let token; // kept for a retry, in case the first try arrived and only its reply was lost

  function storedDraft(path) {
    try {
      return JSON.parse(sessionStorage.getItem(`streamfold:${path}`)) ?? {};
    } catch {
      return {}; // the browser forbids storage
    }
  }

  function storeDraft(path, draft) {
    try {
      if (draft?.text) sessionStorage.setItem(`streamfold:${path}`, JSON.stringify(draft));
      else sessionStorage.removeItem(`streamfold:${path}`);
    } catch {
      // It is still in the input.
    }
  }

  const saveDraft = () => storeDraft(location.pathname, { text: message.value, token });

  function noteEdit() {
    token = undefined;
    saveDraft();
    report("");
    if (!CSS.supports("field-sizing", "content")) {
      message.style.height = "auto";
      message.style.height = `${message.scrollHeight}px`;
    }
  }

  function setFiles(chosen) {
    if (chosen.length > form.dataset.maxFiles) return report(word("many"));
    if (chosen.reduce((sum, file) => sum + file.size, 0) > form.dataset.maxSize) return report(word("large"));
    files = chosen;
    byId("files").replaceChildren(...files.map(fileItem));
    byId("login").querySelector("a").target = files.length ? "_blank" : ""; // files cannot be stored
    noteEdit();
  }

  function fileItem(file) {
    const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
    const ariaLabel = `${word("remove")} ${file.name}`;
    const button = create("button", { type: "button", className: "sf-remove", textContent: "×", ariaLabel });
    button.addEventListener("click", () => {
      setFiles(files.filter((other) => other !== file));
      attach.focus();
    });
    const item = create("li");
    item.append(create("bdi", { textContent: file.name }), button);
    return item;
  }

  function takeFiles(event, { files: added }) {
    if (!added.length || attach.hidden) return;
    event.preventDefault();
    setFiles([...files, ...added]);
  }

  async function sendMessage(text, sent) {
    token ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
    saveDraft();
    const fields = [["message", text], ["token", token], ...sent.map((file) => ["files", file])];
    await acting; // such as a Stop just before
    let { chat } = page;
    if (!chat) {
      const response = await post(`${page.root}new/`, [], { redirect: "follow" });
      if (!response?.ok) return reportFailure(response);
      await refresh(new URL(response.url).pathname);
      if (!(chat = page.chat)) return reportFailure(null);
    }
    const response = await post(`${chat}send/`, fields);
    if (response?.status !== 202) return reportFailure(response);
    if (message.value.startsWith(text)) message.value = message.value.slice(text.length);
    setFiles(files.filter((file) => !sent.includes(file)));
    showsEnd = true;
    refresh();
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    placeFocus();
    if (send.ariaDisabled || !(message.value.trim() || files.length)) return;
    if ([...message.value].length > form.dataset.maxLength) return report(word("long"));
    report("");
    send.ariaDisabled = "true";
    await sendMessage(message.value, files);
    send.ariaDisabled = null;
  });

  message.addEventListener("keydown", (event) => {
    // Safari ends a composition before the Enter that confirms it, and marks that only by the key code.
    const isComposing = event.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || event.shiftKey || isComposing || touchOnly.matches) return;
    event.preventDefault();
    form.requestSubmit();
  });
  message.addEventListener("input", noteEdit);
  message.addEventListener("paste", (event) => {
    // A word processor adds a picture of the text.
    if (!event.clipboardData.getData("text/plain")) takeFiles(event, event.clipboardData);
  });
  form.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  form.addEventListener("drop", (event) => takeFiles(event, event.dataTransfer));
  attach.addEventListener("click", () => picker.click());
  picker.addEventListener("change", (event) => {
    takeFiles(event, picker);
    picker.value = "";
  });

  const draft = storedDraft(location.pathname);
  message.value ||= draft.text ?? "";
  if (message.value === draft.text) token = draft.token;
  send.disabled = false;
  if (!touchOnly.matches) message.focus();
  update();
}
