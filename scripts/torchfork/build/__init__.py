"""From a patched tree to a wheel, by one of two routes."""
