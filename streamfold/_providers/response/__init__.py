"""What the formats share in reading a response."""
