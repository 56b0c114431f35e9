"""Processes, files, git, wheels, YAML and Markdown. Nothing here knows of PyTorch."""
