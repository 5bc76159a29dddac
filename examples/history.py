"""Begin a conversation with one provider, and go on with another."""

import streamfold
from streamfold.testing import Reply, ScriptedProvider, Think

# For real models, use clients such as streamfold.Client("anthropic:claude-opus-5-6").
provider = ScriptedProvider(Reply(Think("A short name suits a cat."), "Call her Miso."), "Then try Pickle.")
first, second = provider.client("anthropic"), provider.client("gemini")

chat = first.chat()  # with a path, it is kept between runs
chat.complete("Suggest a name for a cat.")

chat = chat.fork(client=second)
chat.complete("The cat next door has that name.")

for message in chat.messages:
    print(f"{message.host}: {message.text}" if isinstance(message, streamfold.Response) else message.text)
