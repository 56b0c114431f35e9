"""One module for each subcommand, named like it, and thin over the rest of the package.

A module's docstring is the command's help. It has `add_arguments(parser)` and `run(options)`. If it
sets `FORWARDS`, arguments that the parser does not know arrive in `options.rest`.
"""
