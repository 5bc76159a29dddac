// The chat client of the package named on the command line. It reads one command a line from
// standard input, and answers each at once with the chat's state.

import { createInterface } from "node:readline";

const ai = await import(process.argv[2]);

class Chat extends ai.AbstractChat {
  finishes = [];
  statuses = [];

  constructor({ api, id, messages }) {
    const state = {
      status: "ready",
      messages,
      snapshot: (value) => structuredClone(value),
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    };
    super({
      id,
      state,
      transport: new ai.DefaultChatTransport({ api }),
      sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
      onFinish: ({ finishReason }) => this.finishes.push(finishReason ?? null),
      onData: ({ data }) => this.statuses.push(data.type),
    });
  }
}

let chat;
for await (const line of createInterface({ input: process.stdin })) {
  const { command, argument } = JSON.parse(line);
  if (command === "open") chat = new Chat(argument);
  else if (command) chat[command](argument ?? undefined);
  const { messages, status, finishes, statuses } = chat;
  console.log(JSON.stringify({ messages, status, finishes, statuses, error: chat.error?.message ?? null }));
}
process.exit();
