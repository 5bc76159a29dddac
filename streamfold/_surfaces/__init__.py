"""asyncio, Django and the command line."""
