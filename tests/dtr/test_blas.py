"""The wheel calls its BLAS and LAPACK rightly, by NumPy's results.

A source build can link them with the wrong calling convention and get wrong numbers without an
error. Its baseline then has the same fault, so only an outside reference shows it.
"""

import numpy as np
import pytest
import torch

SIZE = 48  # upstream multiplies small matrices itself
ROUTINES = {
    "dot": lambda lib, a, b: lib.dot(a[0], b[0]),
    "dotc": lambda lib, a, b: lib.vdot(a[0], b[0]),
    "gemv": lambda lib, a, b: a @ b[0],
    "gemm": lambda lib, a, b: a @ b,
    "getrs": lambda lib, a, b: lib.linalg.solve(a, b),
    "potrf": lambda lib, a, b: lib.linalg.cholesky(a @ a.conj().T),
    "geqrf": lambda lib, a, b: abs(lib.linalg.qr(a)[1]),
    "gesdd": lambda lib, a, b: lib.linalg.svd(a)[1],
    "heevd": lambda lib, a, b: lib.linalg.eigvalsh(a + a.conj().T),
}


@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_routine(routine, dtype):
    a, b = torch.randn(2, SIZE, SIZE, dtype=getattr(torch, dtype))
    a = a / SIZE + torch.eye(SIZE)  # well conditioned
    compute = ROUTINES[routine]
    np.testing.assert_allclose(
        compute(torch, a, b).numpy(), compute(np, a.numpy(), b.numpy()), rtol=1e-4, atol=1e-4
    )
