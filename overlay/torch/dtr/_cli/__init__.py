"""The parts of ``python -m torch.dtr``."""
