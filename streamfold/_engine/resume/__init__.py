"""Finishing a cut answer. Imported only by a call that has `resume` or `continue_from`."""
