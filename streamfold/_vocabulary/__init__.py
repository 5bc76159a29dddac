"""The values that every layer speaks: chunks, blocks, messages, settings and errors. No I/O."""
