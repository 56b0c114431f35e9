"""Upstream's operator, module and optimizer databases, for a pin whose test/ cannot be had.

The databases say which entries are known to fail by the names of upstream's test classes and
methods, so those names are used here.
"""

import torch
from torch.testing._internal import common_device_type, common_utils
from torch.testing._internal.common_device_type import OpDTypes, ops
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db, modules
from torch.testing._internal.common_optimizers import optim_db, optims
from torch.utils._pytree import tree_leaves

# A numerical Jacobian takes two calls for each element, which adds up to hours on large samples.
MOST_ELEMENTS = 200


def tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def suits_gradcheck(op, sample):
    """Whether the sample is small, and its results are dense and in double precision."""
    if sum(t.numel() for t in tensors(sample.input, sample.args, sample.kwargs)) > MOST_ELEMENTS:
        return False
    return all(
        result.layout == torch.strided and result.dtype in (torch.float64, torch.complex128)
        for result in tensors(op(sample.input, *sample.args, **sample.kwargs))
        if result.requires_grad
    )


class TestCommon(common_utils.TestCase):
    @ops([op for op in op_db if op.error_inputs_func], dtypes=OpDTypes.none)
    def test_errors(self, device, op):
        for case in op.error_inputs(device):
            sample = case.sample_input
            with self.assertRaisesRegex(case.error_type, case.error_regex):
                # An operator such as __rsub__ leaves it to Python to raise.
                self.assertIsNot(op(sample.input, *sample.args, **sample.kwargs), NotImplemented)

    @ops(op_db, allowed_dtypes=[torch.float32])
    def test_noncontiguous_samples(self, device, dtype, op):
        for sample in op.sample_inputs(device, dtype):
            strided = sample.noncontiguous()
            self.assertEqual(
                op(strided.input, *strided.args, **strided.kwargs),
                op(sample.input, *sample.args, **sample.kwargs),
            )


class ForGradcheck:
    """An entry of the operator database, with only the samples that suit gradcheck."""

    def __init__(self, op):
        self._op = op

    def __getattr__(self, name):
        return getattr(self._op, name)

    def sample_inputs(self, *args, **kwargs):
        samples = self._op.sample_inputs(*args, **kwargs)
        return (sample for sample in samples if suits_gradcheck(self._op, sample))


class TestBwdGradients(common_utils.TestGradients):
    @ops([op for op in op_db if op.supports_autograd], allowed_dtypes=[torch.float64])
    def test_fn_grad(self, device, dtype, op):
        if dtype not in op.supported_backward_dtypes(torch.device(device).type):
            self.skipTest("it has no backward in double precision")
        self._grad_test_helper(device, dtype, ForGradcheck(op), op.get_op())


class TestModule(common_utils.TestCase):
    @modules(module_db, allowed_dtypes=[torch.float64])
    def test_forward(self, device, dtype, module_info, training):
        for case in module_info.module_inputs_func(
            module_info, device=device, dtype=dtype, requires_grad=False, training=training
        ):
            made, called = case.constructor_input, case.forward_input
            module = module_info.module_cls(*made.args, **made.kwargs).to(device, dtype)
            with common_utils.freeze_rng_state():
                output = module.train(training)(*called.args, **called.kwargs)
            if case.reference_fn:
                self.assertEqual(output, case.reference_fn(module, *called.args, **called.kwargs))


class TestOptimizers(common_utils.TestCase):
    @optims([info for info in optim_db if not info.only_supports_sparse_grads], [torch.float64])
    def test_steps_lower_the_loss(self, device, dtype, optim_info):
        weight = torch.randn(6, 4, device=device, dtype=dtype, requires_grad=True)
        optimizer = optim_info.optim_cls([weight])

        def closure():
            optimizer.zero_grad()
            loss = weight.square().sum()
            loss.backward()
            return loss

        before = closure().item()
        for _ in range(5):
            optimizer.step(closure)
        self.assertLess(closure().item(), before)


for generic in (TestCommon, TestBwdGradients, TestModule, TestOptimizers):
    common_device_type.instantiate_device_type_tests(generic, globals())
del generic
