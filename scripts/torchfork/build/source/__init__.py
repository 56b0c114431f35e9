"""The source route: upstream's whole tree, built by its own build system."""
