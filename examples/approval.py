"""Stop before a large refund, and go on once someone has decided."""

from pathlib import Path
from tempfile import TemporaryDirectory

import streamfold
from streamfold.testing import CallTool, Reply, ScriptedProvider

# For a real model, use streamfold.Client("openai:gpt-6.2-sol").
client = ScriptedProvider(
    Reply(CallTool("refund", {"order": 1041, "dollars": 250})),
    "I have refunded $250 for order 1041.",
).client("openai")


def refund(order: int, dollars: float) -> str:
    """Pay an order back to the customer."""
    print(f"Refunding ${dollars:g} for order {order}")
    return "Refunded"


tools = [streamfold.make_tool(refund, approval=lambda call: call.parse_arguments()["dollars"] > 100)]

with TemporaryDirectory() as folder:
    path = Path(folder, "support.jsonl")

    chat = client.chat(path, tools=tools)
    chat.complete("Order 1041 arrived broken. Please refund it.")
    for call in chat.pending:
        print(f"Waiting for approval: {call.name}({call.arguments})")

    # The rest needs only the file, so it can run days later in another process.
    chat = client.chat(path, tools=tools)
    decisions = {call.id: True for call in chat.pending}
    print(chat.proceed(decisions).result().text)

    chat.proceed(decisions).result()  # a double click refunds nothing and sends nothing
