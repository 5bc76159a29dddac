"""Bytes to events, and chunks to a response. No I/O."""
