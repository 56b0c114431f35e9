"""What is built for: a pin, a Python, and the torch and compiler that go with them."""
