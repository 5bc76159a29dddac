"""A small MCP server that keeps a shopping list. agent.py starts it."""

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shopping-list", log_level="CRITICAL")
items = ["milk", "salt"]


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def read_list() -> str:
    """Read the shopping list."""
    return ", ".join(items)


@server.tool()
def remove_item(name: str) -> str:
    """Take an item off the shopping list."""
    if name not in items:
        raise ToolError(f"{name} is not on the list")
    items.remove(name)
    return f"Removed {name}"


if __name__ == "__main__":
    server.run()
