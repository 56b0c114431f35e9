from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage

UNLIMITED: int

class Budget: ...

def open(
    limits: Sequence[int | None],
    *,
    is_block: bool = True,
    check: bool = False,
    deterministic: bool = False,
    offload: int | None = None,
    ranks: int = 1,
) -> Budget:
    """Start a budget, with limits in bytes for the CPU and then for each GPU.

    `None` is the memory that there is; for `offload`, one of so many `ranks`' share of the host.
    """

def free_host_bytes(root: str = "") -> int:
    """Return the memory that this process can still take, within its container or its job."""

class Tape:
    """The calls of a step, as a trace has them."""

    def __init__(self, calls: list[Any], /) -> None: ...
    def work(self) -> float: ...
    def predict(
        self, limit: int, planned: bool, bytes_per_second: float, host_bytes: int, /
    ) -> tuple[float, int, int] | None:
        """Return the cost of replays, their number and the peak, unless the step does not fit."""

def describe_operators(key: str, lists: dict[str, list[str]], /) -> None:
    """Take the contents of operators.ini. It must be called before any budget is opened."""

def guard(function: Callable[..., Any], treatment: str, /) -> None:
    """Wrap a C function in place, with one of the treatments of _hooks/replaced.ini."""

def count_profilers(change: int, /) -> None:
    """Note that a profiler starts (1) or has stopped (-1)."""

def set_audited(on: bool, /) -> None:
    """Check the graph's invariants after every operator, which is slow."""

def close(budget: Budget, /) -> None: ...
def statistics() -> dict[str, Any]: ...
def managed_copy(tensor: Tensor, /) -> Tensor: ...
def ordinary_copy(tensor: Tensor, /) -> Tensor: ...
def is_managed(tensor: Tensor, /) -> bool: ...
def is_evicted(tensor: Tensor, /) -> bool: ...
def evict(tensor: Tensor, /) -> bool: ...
def pin(tensor: Tensor, /) -> None: ...
def pin_all() -> None: ...
def empty_cache() -> None: ...
def hand_out(tensors: list[Tensor], /) -> None:
    """Restore and keep tensors that code outside the dispatcher is about to read or write."""

def hand_out_saved(tensors: list[Tensor], /) -> list[Tensor]:
    """Hand out those that a compiled backward graph may write over. Return what is left to hold."""

def call(
    name: str,
    kind: str,
    inputs: list[Tensor],
    first: Callable[[list[Tensor]], list[Tensor]],
    again: Callable[[list[Tensor]], list[Tensor]] | str,
    *,
    own: list[Tensor],
    trusted: bool,
) -> None:
    """Run `first` as one opaque call, which `again` replays; a text says why nothing may.

    Calls of one `kind` share a trial, which a `trusted` one needs only for the custom operators in
    it. It may use the tensors in `own` although they are no inputs.
    """

class Kernel:
    """Launches a kernel of Inductor's as one call.

    `reads` marks what it never writes to. If it `fills`, it writes all of each new buffer.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        reads: list[bool],
        races: bool,
        fills: bool,
        /,
    ) -> None: ...
    def __call__(self, *arguments: Any, **keywords: Any) -> None: ...
    def run(self, *arguments: Any, **keywords: Any) -> None: ...

def can_launch() -> bool:
    """Return whether all that this thread computes now is managed, whatever it is made of."""

def begin_graph(inputs: list[Any], /) -> None:
    """Begin a step of training, if a compiled graph with these inputs is the start of one."""

def end_graph(outputs: Sequence[Any], /) -> None:
    """Give memory to the blanks that a compiled graph returns unwritten."""

def make_blank(
    device: torch.device, sizes: Sequence[int], strides: Sequence[int], dtype: torch.dtype, /
) -> Tensor:
    """Return a tensor that gets its memory when it is first used."""

class Husk:
    """A tensor without its memory."""

    def __init__(self, tensor: Tensor, /) -> None: ...
    def renew(self) -> Tensor:
        """Return a blank one like it, over a storage of the same size."""

def is_aligned(tensor: Tensor, alignment: int, /) -> bool:
    """Return whether its address is a multiple of this, without restoring it."""

def share(storage: UntypedStorage, /) -> None:
    """Note that the storage may be written through an alias from now on."""

def follow_mem_pools() -> None:
    """Note from now on, outside blocks too, which CUDA pool each thread allocates from."""

def is_active() -> bool:
    """Return whether a budget is open or a managed tensor lives."""

def set_unmanaged(unmanaged: bool, /) -> bool:
    """Leave what this thread computes unmanaged, or not. Return the setting before."""

def before_fork() -> None: ...
def after_fork_in_parent() -> None: ...
def after_fork_in_child() -> None: ...
def settings() -> dict[str, bool]:
    """Return the state of each of the original DTR's switches, and whether it records."""

def set_sampling(on: bool, /) -> None: ...
def set_ignore_small_tensors(on: bool, /) -> None: ...
def set_profile(on: bool, /) -> None: ...
def timers() -> dict[str, float]:
    """Return the seconds of `compute`, `replay`, `search` and `scoring`."""

def reset_timers() -> None: ...
def open_log(descriptor: int, name: str, /) -> None:
    """Take over an open file as the log, which starts switched off. `name` is for messages."""

def set_logging(on: bool, /) -> None:
    """Switch the log, and wait until its file has all that was logged."""

def write_to_log(line: str, restart: bool, /) -> None:
    """With `restart`, first release all names, so that each tensor is declared anew."""

def close_log() -> None: ...
def open_trace(descriptor: int, name: str, find_site: Callable[[], int | None], /) -> None:
    """Take over an open file as the trace. `find_site` is called before each operator."""

def write_to_trace(line: str, /) -> None: ...
def set_stage_of_site(site: int, is_optimizer: bool, /) -> None:
    """Calls from the site are part of an optimizer's step, or else of a forward pass."""

def label_in_trace(tensor: Tensor, purpose: str, module: int | None, /) -> None:
    """Say what its storage is for and whose it is, if it counts against a limit."""

def close_trace() -> None: ...
