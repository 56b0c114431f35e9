"""Upstream's past and present as a git repository: its own git, or else its release wheels."""

from torchfork.upstream.history.model import History, Revision, add_arguments

__all__ = ["History", "Revision", "add_arguments"]
