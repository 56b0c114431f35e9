"""Writing a trace, reading it, and its page."""
