"""Whole jobs. They take typed arguments, and know no command line."""
