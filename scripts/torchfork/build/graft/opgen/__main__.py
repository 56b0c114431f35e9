"""`python -m torchfork.build.graft.opgen STOCK OUT`, run in the root of a patched tree.

STOCK is the unpatched `torchgen/packaged` folder. OUT receives the C++, and `report.json`.
"""

import json
import sys
from pathlib import Path
from typing import Any

from torchfork.build.graft.opgen import changes, emit


def generate(stock: Path, out: Path) -> dict[str, Any]:
    after = changes.Declarations.load(Path("aten/src/ATen"), Path("tools/autograd"))
    before = changes.Declarations.load(stock / "ATen", stock / "autograd")
    if refused := changes.refusals(before, after):
        return {"refused": refused}

    found = changes.find(before, after)
    for name, text in emit.files(before, after, found).items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(text, encoding="utf-8")
    return {"unbound": found.unbound(), "formulas": found.formulas()}


def main(stock: Path, out: Path) -> None:
    try:
        report = generate(stock, out)
    except Exception as error:  # torchgen has no exception of its own
        report = {"error": f"{type(error).__name__}: {error}"}
    (out / "report.json").write_text(json.dumps(report), encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
