"""Where a client sends, and how it signs in."""
