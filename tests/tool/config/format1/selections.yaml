# Which of upstream's tests `nox -s test` runs. The format is in docs/upstream-tests.md.
format: 1
default: smoke
selections:
  # None of these files needs the network.
  smoke:
    time_limit: 120
    databases_one_in: 10
    files:
      - {path: test_torch.py, one_in: 3}
      - {path: test_autograd.py, one_in: 2}
      - {path: test_public_bindings.py}
      - {path: test_overrides.py}
      - {path: test_view_ops.py, one_in: 2}
      - {path: test_ops_gradients.py, one_in: 40}
      - {path: test_optim.py, one_in: 20}
      - {path: nn/test_module_hooks.py}

  core:
    time_limit: 1800  # test_fn_gradgrad_map_triple_nested can take over 900 on a busy core
    databases_one_in: 1
    files:
      - {path: test_ops.py}
      - {path: test_ops_gradients.py}
      - {path: test_ops_fwd_gradients.py}
      - {path: test_modules.py}
      - {path: test_nn.py}
      - {path: nn/test_*.py}
      - {path: test_torch.py}
      - {path: test_autograd.py}
      - {path: test_optim.py}
      - {path: test_view_ops.py}
      - {path: test_serialization.py}
      - {path: test_overrides.py}
      - {path: test_public_bindings.py}

  all:
    time_limit: 1800
    databases_one_in: 1
    files:
      - {path: "**/test_*.py"}
    # Projects of their own, which have to be compiled and installed first.
    exclude: [cpp/, cpp_extensions/, custom_backend/, custom_operator/, jit_hooks/]
