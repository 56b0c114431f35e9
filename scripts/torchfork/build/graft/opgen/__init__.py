"""The pin's own torchgen, applied to just the operators that the stack changes.

This package imports `torchgen` and `tools.autograd` from the patched tree, so it runs in a process
of its own, which `operators.py` starts. It uses nothing else of torchfork.
"""
