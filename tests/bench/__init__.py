"""Memory saved against time lost, for DTR and for what people use instead: ``python -m bench``.

This process only directs, and only the modules of the workers import torch. Each contender runs in
a worker process of its own, so that none inherits another's heap or kernels; in `bench.gpu` they
share one.
"""
