"""A class for each subcommand: its docstring is the help, and its fields are the options."""
