"""The interface of the original DTR."""
