"""A response as HTML or plain text. Pure functions, with no I/O."""
