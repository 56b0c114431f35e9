name: Bug report
description: A wrong result, a crash, a budget that is not kept, or a failing build
labels: [bug]
body:
  - type: textarea
    id: problem
    attributes:
      label: What happened
      description: >-
        What you expected, and what you got, with the whole error. Say whether it also happens
        without a budget: if it does on stock PyTorch too, report it to PyTorch.
    validations:
      required: true
  - type: textarea
    id: script
    attributes:
      label: How to repeat it
      description: >-
        A short script that runs by itself, or the command that failed. For a wrong result, try
        `torch.dtr.check()` in place of the budget, on a small input: it replays every operator.
      render: python
    validations:
      required: true
  - type: textarea
    id: environment
    attributes:
      label: Environment
      description: >-
        The output of `python -m torch.utils.collect_env`, which ends with the fork's pin, stack
        and settings. If torch does not import, give that of `pip show torch`; if it does not
        build, that of `nox -s doctor`.
      render: text
    validations:
      required: true
  - type: textarea
    id: statistics
    attributes:
      label: Memory or speed
      description: >-
        If that is the problem, the output of `print(torch.dtr.stats())` after the step. You can
        also attach a zipped trace from `torch.dtr.record(path)`. It holds lines of your source.
