"""Tool definitions, and the loop that runs them."""
