"""An answer as rendered HTML, and the changes that keep a page up to date with it."""
