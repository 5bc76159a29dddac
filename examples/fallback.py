"""Move on to another provider while the first one is overloaded."""

from streamfold.testing import ErrorReply, ScriptedProvider

# For real models: streamfold.Client("anthropic:claude-opus-5-6", fallbacks=["openai:gpt-6.2-sol"]).
backup = ScriptedProvider("Air scatters blue light the most.").client("openai")
overloaded = ScriptedProvider(ErrorReply(529, "Overloaded"))
client = overloaded.client("anthropic", fallbacks=[backup], on_status=print)

response = client.complete("Why is the sky blue?")
print(f"{response.host} answered: {response.text}")
