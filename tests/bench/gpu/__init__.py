"""The benchmark at real sizes, for a GPU that is lent by the minute: ``python -m bench gpu``.

It needs only torch. The work is a list of short heats, each saved as soon as it ends.
"""
