"""An answer shown live, in a notebook or a terminal."""
