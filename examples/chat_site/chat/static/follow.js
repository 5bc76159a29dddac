// Reads a live answer's events into its exchange. After a lost connection, EventSource asks for the
// rest by itself, from the last event that it got.

const LONG_SILENCE = 4; // seconds

/** Calls `onChange` as `exchange` grows, and `onClose` when no more will come. Returns a function to leave. */
export function follow(exchange, { onChange, onClose }) {
  const source = new EventSource(`/answers/${exchange.key}/events`);
  const saved = { text: exchange.text, reasoning: exchange.reasoning }; // what Continue starts from
  const clock = setInterval(update, 1000);
  let lastOutput = performance.now();
  let retryNotice = "";
  let isDisconnected = false;

  function update() {
    const silence = Math.floor((performance.now() - lastOutput) / 1000);
    const waiting = silence >= LONG_SILENCE ? `Waiting for the model (${silence} s)…` : "";
    exchange.notice = isDisconnected ? "Reconnecting to the site…" : `${retryNotice} ${waiting}`.trim();
    onChange();
  }

  function append(field, text) {
    exchange[field] += text;
    lastOutput = performance.now();
    retryNotice = "";
  }

  function leave() {
    clearInterval(clock);
    source.close();
  }

  function on(type, handle) {
    source.addEventListener(type, (message) => {
      handle(message.data && JSON.parse(message.data));
      update();
    });
  }

  on("text_delta", ({ text }) => append("text", text));
  on("refusal_delta", ({ text }) => append("text", text));
  on("reasoning_delta", ({ text }) => append("reasoning", text));
  on("restart", () => Object.assign(exchange, saved));
  on("retrying", ({ cause, attempt, budget }) => {
    retryNotice = `${cause.message} Retrying (${attempt} of ${budget}).`;
  });
  on("open", () => (isDisconnected = false));
  on("end", () => {
    leave();
    onClose();
  });
  on("error", () => {
    isDisconnected = true;
    // EventSource gives up on any status but 200, such as a proxy's 502 during a deploy.
    if (source.readyState === EventSource.CLOSED) {
      leave();
      onClose();
    }
  });
  return leave;
}
