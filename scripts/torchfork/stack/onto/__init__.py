"""Moving the stack to another state of upstream: `rebase --onto` and `bump`."""
