"""Where PyTorch comes from: its wheels, its source and its history."""
