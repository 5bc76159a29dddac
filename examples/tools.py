"""Let the model call a typed function. A call that is cut in half is asked for again, and runs once."""

from typing import Literal

import streamfold
from streamfold.testing import CallTool, Cut, Reply, ScriptedProvider

# For a real model, use streamfold.Client("openai:gpt-6.2-sol").
client = ScriptedProvider(
    Reply(CallTool("weather", '{"city": "Os', closed=False), Cut()),
    Reply(CallTool("weather", {"city": "Oslo"})),
    "It is snowing in Oslo, at -3 degrees.",
).client("openai")


def weather(city: str, unit: Literal["C", "F"] = "C") -> str:
    """Look up today's weather.

    Args:
        city: The city's name in English.
    """
    return f"Snow in {city}, {-3 if unit == 'C' else 27} {unit}"


run = client.run("What is the weather in Oslo?", tools=[weather])
for item in run:
    match item:
        case streamfold.TextDelta(text=text):
            print(text, end="", flush=True)
        case streamfold.ToolResult(call=call):
            print(f"[{call.name}({call.arguments}) -> {item.text}]")
print(f"\n{len(run.new_messages)} new messages, {run.usage.output_tokens} tokens out")
