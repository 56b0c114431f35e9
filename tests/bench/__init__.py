"""Memory saved against time lost, for DTR and for what people use instead: ``python -m bench``.

This process only directs. Each contender runs in a worker process of its own, so that none
inherits another's heap or kernels, and only the modules of the workers import torch.
"""
