"""JSON Schema: validating, types as schemas, and the hosts' strict dialects. No I/O."""
