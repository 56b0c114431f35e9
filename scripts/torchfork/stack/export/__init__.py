"""From commits back to a stack: those of the patched tree, or those of an existing fork."""
