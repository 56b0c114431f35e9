"""Graphs of calls, and the simulator that runs them."""

import itertools
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

OVERLAY = Path(__file__).parents[2] / "overlay"
UNLIMITED = 1 << 62


class Graph:
    """A program as events on numbered values, in the words that simulate.cpp reads."""

    def __init__(self) -> None:
        self.events: list[str] = []
        self._names = itertools.count()

    def constant(self) -> int:
        """A value from before the block, which takes none of the budget."""
        name = next(self._names)
        self.events.append(f"constant {name}")
        return name

    def call(
        self,
        cost: float,
        inputs: list[int],
        sizes: list[int],
        in_place: bool = False,
        backward: bool = False,
    ) -> list[int]:
        """Return an output for each size. A call in place uses up its first input."""
        outputs = [next(self._names) for _ in sizes]
        sized = itertools.chain(*zip(outputs, sizes, strict=True))
        words = [
            "call",
            int(in_place),
            int(backward),
            cost,
            len(inputs),
            *inputs,
            len(sizes),
            *sized,
        ]
        self.events.append(" ".join(map(str, words)))
        return outputs

    def keep(self, value: int) -> None:
        self.events.append(f"keep {value}")

    def free(self, value: int) -> None:
        self.events.append(f"free {value}")


@dataclass(frozen=True)
class Outcome:
    peak_bytes: int
    first_cost: float
    replay_cost: float
    replays: int

    @property
    def replayed_share(self) -> float:
        return self.replay_cost / self.first_cost


class Simulator:
    """Compiles simulate.cpp with the runtime's own core/ into `folder`."""

    def __init__(self, folder: Path) -> None:
        self._program = folder / "simulate"
        sources = [Path(__file__).with_name("simulate.cpp")]
        sources += sorted(OVERLAY.glob("torch/csrc/dtr/core/*.cpp"))
        compiler = os.environ.get("CXX", "c++")
        flags = ["-std=c++17", "-O1", f"-I{OVERLAY}", "-o", self._program]
        subprocess.run([compiler, *flags, *sources], check=True)

    def run(self, graph: Graph, limit: float = UNLIMITED) -> Outcome | None:
        """None if the graph does not fit."""
        output = subprocess.run(
            [self._program, str(int(limit))],
            input="\n".join(graph.events),
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout
        if output == "out of memory\n":
            return None
        peak, first, replay, replays = output.split()
        return Outcome(int(peak), float(first), float(replay), int(replays))
