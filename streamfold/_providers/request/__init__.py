"""What the formats share in writing a request."""
