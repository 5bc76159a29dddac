"""An answer as the body of an HTTP response, for any web framework."""
