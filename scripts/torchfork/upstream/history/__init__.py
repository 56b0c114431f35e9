"""Upstream's past and present as a git repository: its own git, or else its release wheels."""
