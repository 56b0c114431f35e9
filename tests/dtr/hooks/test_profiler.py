"""Upstream's profiler, on evicted tensors."""

import pytest
import torch
from support import assert_replayed


@pytest.mark.parametrize("options", [{}, {"profile_memory": True, "with_stack": True}])
def test_it_records_the_shapes_that_calls_had(options, capfd):
    x = torch.rand(128, 32, requires_grad=True)

    def shapes():
        with torch.profiler.profile(record_shapes=True, **options) as profile:
            torch.cat([x.sin().T @ x.cos(), x.tanh()]).sum().backward()
        names = ("aten::mm", "aten::cat", "aten::tanh_backward", "aten::permute")
        return {(e.name, str(e.input_shapes)) for e in profile.events() if e.name in names}

    expected = shapes()
    with torch.dtr.check():
        assert shapes() == expected
    assert_replayed("aten::sin", "aten::tanh")
    assert "RecordFunction callback" not in capfd.readouterr().err
