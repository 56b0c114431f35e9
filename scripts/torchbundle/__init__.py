"""The program inside a bundle. It needs only the standard library, and never imports torch itself.

A bundle is a zip archive, written by `torchfork bundle`:

    __main__.py, torchbundle/   this program
    bundle.json                 the Python and the stock torch that it was built for
    graft/                      the files in which the fork's wheel differs from that torch
    suite/                      the tests and the benchmark, laid out as in a checkout

`stock` checks the host's torch, and `installation` lays the graft over a copy of it in a cache
folder. `check` then works through the `stages`, and keeps `results` for the `summary`.
"""


class BundleError(Exception):
    """A failure that the user can mend. The message gives the cause and the remedy."""
