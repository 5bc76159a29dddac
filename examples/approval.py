"""Stop before a large refund, save the conversation, and go on once someone has decided."""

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

messages = ["Order 1041 arrived broken. Please refund it."]
run = client.run(messages, tools=tools)
run.result()
saved = streamfold.dumps(messages + run.new_messages)
for call in run.pending:
    print(f"Waiting for approval: {call.name}({call.arguments})")
decisions = {call.id: True for call in run.pending}

# The rest needs only the saved text and the decisions, so it can run days later in another process.
messages = streamfold.loads(saved)
run = client.run(messages, tools=tools, decisions=decisions)
print(run.result().text)
messages += run.new_messages
