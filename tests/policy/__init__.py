"""The eviction policy apart from PyTorch, on made-up or recorded graphs."""
