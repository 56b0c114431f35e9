"""Run one call on stock PyTorch and under `torch.dtr.check()`, and say how it went."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from support import assert_same, random_state, seed
from torch.utils._pytree import tree_leaves, tree_map_only

from .verdicts import UNREPEATABLE, Outcome

# Inputs are copied with an operator that no entry uses, so their replays are not the entry's.
COPY = "aten::detach_copy"


@dataclass
class Case:
    description: str
    function: Callable
    inputs: tuple
    uninitialised: bool = False
    returns_state: bool = False  # It returns (results, state), and the state need not be replayed.

    def __post_init__(self):
        self.inputs = tree_map_only(torch.Tensor, Blueprint, self.inputs)

    def run(self):
        """The result, and the tensors that the call was given."""
        seed()
        inputs = tree_map_only(Blueprint, Blueprint.build, self.inputs)
        return self.function(*inputs), tensors_in(inputs)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Blueprint:
    """Makes copies of a tensor: leaves with its strides and offset, managed in a block."""

    def __init__(self, tensor):
        self.tensor, self.memory = tensor, tensor.detach()
        if tensor.layout == torch.strided:
            # The whole storage, since as_strided and its kin read beyond the view.
            length = tensor.untyped_storage().nbytes() // tensor.element_size()
            self.memory = self.memory.as_strided([length], [1], 0).clone()

    def build(self):
        like = self.tensor
        if like.layout != torch.strided:
            return self.memory.clone().requires_grad_(like.requires_grad)
        memory = torch.detach_copy(self.memory)
        view = memory.as_strided(like.shape, like.stride(), like.storage_offset())
        return view.detach().requires_grad_(like.requires_grad)


def judge(case):
    """The outcome, and the notes that explain it."""
    try:
        expected = _observe(case.run())
    except Exception as error:
        return _judge_rejected(case, error)

    try:
        with torch.dtr.check():
            run = case.run()
            results = tensors_in(run[0][0] if case.returns_state else run[0])
            kept = [result for result in results if result.numel() and not _evict(result)]
            # Replay each result twice: here as an operator's argument, and as the block ends.
            early = [_snapshot(result) for result in results]
        stats, actual = torch.dtr.stats(), _observe(run)
    except Exception as error:
        refused = isinstance(error, RuntimeError) and str(error).startswith("torch.dtr")
        return (Outcome.REFUSED, [str(error)]) if refused else _wrong(case, error)

    try:
        notes = _compare(case, actual, expected)
        if not notes or case.uninitialised:
            assert_same([*map(_snapshot, results)], early, "second reading")
    except AssertionError as error:
        return _wrong(case, error)

    if kept:
        reasons = set(stats.kept.values()) or {"no reason given"}
        return Outcome.KEPT, [*notes, *(f"kept: {reason}" for reason in reasons)]
    replayed = set(stats.replayed) - {COPY}
    return Outcome.REPLAYED if replayed else Outcome.VIEWS_ONLY, notes


def _observe(run):
    """All that a call may change: its results, its inputs and the random state."""
    return tree_leaves([run, random_state()])


def _evict(tensor):
    return torch.dtr.is_evicted(tensor) or torch.dtr.evict(tensor)


def _snapshot(tensor):
    if tensor.layout != torch.strided:
        return None
    snapshot = torch.detach_copy(tensor.detach())
    snapshot.pin()
    return snapshot


def _wrong(case, error):
    return Outcome.WRONG, [f"wrong: {case.description}: {type(error).__name__}: {error}"]


def _judge_rejected(case, expected):
    """What stock rejects is rejected in a block too."""
    try:
        with torch.dtr.check():
            case.run()
    except Exception as error:
        return (Outcome.NOT_RUN, []) if type(error) is type(expected) else _wrong(case, error)
    return _wrong(case, AssertionError(f"accepted, but stock raises {expected!r}"))


def _compare(case, actual, expected):
    """Compare all bit for bit, but for tensors whose values are shown to vary on stock itself."""
    assert len(actual) == len(expected), f"{len(actual)} values, expected {len(expected)}"
    differing = _differing(actual, expected)
    if case.uninitialised:
        excused = {index for index, value in enumerate(expected) if value is expected[0]}
    else:
        excused = _unrepeatable(case, expected) & differing if differing else set()
    for index in differing:
        pair = actual[index], expected[index]
        if index in excused and isinstance(pair[1], torch.Tensor):
            pair = [(tensor.dtype, tensor.shape, tensor.stride()) for tensor in pair]
        assert_same(*pair, f"value {index} of {len(expected)} (results, inputs, random state)")
    return [UNREPEATABLE] if excused else []


def _unrepeatable(case, expected):
    """Which values change from one stock run to the next, or with the content of new memory."""
    varying = set().union(*(_differing(_observe(case.run()), expected) for _ in range(50)))
    with _new_memory(filled=False):
        unfilled = _observe(case.run())
    with _new_memory(filled=True):
        return varying | _differing(_observe(case.run()), unfilled)


def _differing(actual, expected):
    differing = set()
    for index, pair in enumerate(zip(actual, expected, strict=True)):
        try:
            assert_same(*pair)
        except AssertionError:
            differing.add(index)
    return differing


@contextlib.contextmanager
def _new_memory(*, filled):
    deterministic = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = filled
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(deterministic, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False
