"""The values that all layers use: chunks, blocks, messages, settings and errors. No I/O."""
