"""Begin a conversation with one provider, save it, and go on with another."""

import streamfold
from streamfold.testing import Reply, ScriptedProvider, Think

# For real models, use clients such as streamfold.Client("anthropic:claude-opus-5-6").
provider = ScriptedProvider(Reply(Think("A short name suits a cat."), "Call her Miso."), "Then try Pickle.")
first, second = provider.client("anthropic"), provider.client("gemini")

messages = ["Suggest a name for a cat."]
messages.append(first.complete(messages))
saved = streamfold.dumps(messages)  # JSON text, for a file or a database column

messages = streamfold.loads(saved)
messages.append(streamfold.Message("user", "The cat next door has that name."))
messages.append(second.complete(messages))

for message in messages:
    print(f"{message.host}: {message.text}" if isinstance(message, streamfold.Response) else message.text)
