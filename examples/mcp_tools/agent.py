"""Give the model an MCP server's tools, and ask before one changes anything. It needs `pip install mcp`."""

import asyncio
import sys
from pathlib import Path

import mcp

import streamfold
from streamfold.testing import CallTool, Reply, ScriptedProvider

# For a real model, use streamfold.aio.AsyncClient("openai:gpt-6.2-sol").
client = ScriptedProvider(
    Reply(CallTool("read_list")),
    Reply(CallTool("remove_item", {"name": "milk"}), CallTool("remove_item", {"name": "eggs"})),
    Reply(CallTool("read_list")),
    "That is your list now.",
).async_client("openai")


def as_part(content):
    if content.type == "image":
        return streamfold.Image(f"data:{content.mime_type};base64,{content.data}")
    return streamfold.Text(content.text if content.type == "text" else content.model_dump_json())


def as_tool(server, definition):
    async def call(**arguments):
        result = await server.call_tool(definition.name, arguments)
        content = [as_part(part) for part in result.content] or result.structured_content
        return streamfold.ToolResult("", content, result.is_error)  # the run fills in the call

    # Rely on this hint only from a server that you trust.
    read_only = bool(definition.annotations and definition.annotations.read_only_hint)
    return streamfold.Tool(
        definition.name,
        definition.description or "",
        definition.input_schema,
        function=call,
        approval=not read_only,
        timeout=30,
    )


async def list_tools(server):
    page = await server.list_tools()
    definitions = list(page.tools)
    while page.next_cursor:
        page = await server.list_tools(cursor=page.next_cursor)
        definitions += page.tools
    return [as_tool(server, definition) for definition in definitions]


async def allows(call):
    answer = await asyncio.to_thread(input, f"Allow {call.name}({call.arguments!a})? [y/N] ")
    return answer.strip().lower() in ("y", "yes")


async def main():
    command = mcp.StdioServerParameters(
        command=sys.executable, args=[str(Path(__file__).parent / "server.py")]
    )
    async with mcp.Client(command) as server:
        tools = await list_tools(server)
        messages, decisions = ["I have bought milk and eggs. Update my shopping list."], {}
        while True:
            run = client.run(messages, tools=tools, decisions=decisions)
            async for item in run:
                if isinstance(item, streamfold.ToolResult):
                    print(f"[{item.call.name}{' failed' * item.is_error}: {item.text}]")
            messages += run.new_messages
            if not run.pending:
                break
            decisions = {call.id: await allows(call) for call in run.pending}
        print((await run.result()).text)


if __name__ == "__main__":
    asyncio.run(main())
