"""The graft: only what the stack adds is compiled, against upstream's official wheel."""
