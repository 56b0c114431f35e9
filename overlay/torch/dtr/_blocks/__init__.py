"""The blocks, their limits and their figures."""
