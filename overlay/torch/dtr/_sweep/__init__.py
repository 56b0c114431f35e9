"""Time against memory for one step, which leaves no trace in the program."""
