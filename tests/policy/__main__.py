"""Print the replayed share of work for the benchmark's models, at several budgets.

Graphs are recorded once into the given folder. After that a run takes the seconds that it takes
to compile core/, so that an idea for the policy can be tried at once.
"""

import argparse
import json
from pathlib import Path

from bench.plan import MODELS
from policy.graphs import Graph, Simulator

SHARES = (0.7, 0.5, 0.45, 0.35, 0.25, 0.15)


def record(name: str) -> dict:
    import zoo
    from policy.recorder import Recorder

    model = zoo.build(MODELS[name].zoo_name, **MODELS[name].sizes)
    batch = model.next_batch()
    model.step(batch)
    model.zero_grad()
    with Recorder() as recorder:
        model.step(batch)
    return {"format": 1, "gradient_bytes": model.gradient_bytes(), "events": recorder.graph.events}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m policy", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    simulator = Simulator(folder)
    print(" " * 10, *(f"{share:>6.0%}" for share in SHARES))
    for name in MODELS:
        path = folder / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(record(name)))
        recorded = json.loads(path.read_text())
        graph = Graph()
        graph.events = recorded["events"]
        floor = recorded["gradient_bytes"]
        above = simulator.run(graph).peak_bytes - floor
        outcomes = [simulator.run(graph, floor + share * above) for share in SHARES]
        cells = [f"{outcome.replayed_share:>6.1%}" if outcome else "   OOM" for outcome in outcomes]
        print(f"{name:<10}", *cells)


if __name__ == "__main__":
    main()
