"""The patched tree: applying the stack, resolving conflicts, and writing it back."""
