"""Upstream's own tests, run in the built wheel and judged against the unpatched baseline."""
