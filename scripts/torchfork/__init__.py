"""Rebases, builds and tests a fork of PyTorch that is kept as patches and an overlay.

The command line is the interface; the modules are not. Nothing here imports torch.
"""
