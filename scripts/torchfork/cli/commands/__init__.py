"""One module for each subcommand, named like it, and thin over `torchfork.tasks`.

A module's docstring is the command's help, and its class `Command` has the options and `run`.
"""
