"""Carrying the stack's edits to upstream's operator yaml in a graft.

`opgen` decides what they mean and writes the C++. This module runs it when its inputs
have changed, and tells the maintainer which patch is behind a complaint.
"""

import difflib
import json
import re
import shutil
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchfork.build.graft.blame import Blame
from torchfork.stack.results import Rebased
from torchfork.stack.tree import UPSTREAM
from torchfork.target.target import Target
from torchfork.upstream import layout
from torchfork.upstream.base import UnpackedBase
from torchfork.util import files, process
from torchfork.util.errors import BuildError, GraftError
from torchfork.util.logger import log

_GENERATOR = Path(__file__).with_name("opgen")


@dataclass(frozen=True)
class GeneratedCode:
    folder: Path  # holds the source file, and is a root for includes
    formulas: dict[str, list[str]]  # of each operator that gets a new autograd kernel
    blame: Blame

    def explain(self, symbols: Iterable[str]) -> list[str]:
        """Name the derivatives that call one of these C++ functions, which torch lacks."""
        helpers = sorted({symbol.partition("(")[0].rpartition("::")[2] for symbol in symbols})
        return [
            f"{self.blame.operator(name)}: the derivative of {name} calls {helper}, which upstream "
            "does not export. Write the formula with operators, or build from source."
            for name, formulas in self.formulas.items()
            for helper in helpers
            if re.search(rf"\b{re.escape(helper)}\(", " ".join(formulas))
        ]


def generate(target: Target, rebased: Rebased, unpacked: UnpackedBase) -> GeneratedCode:
    """Generate the C++ for the operators that the tree changes, or say why a graft cannot."""
    folder = target.folder / "generated"
    report = _run_generator(target, unpacked, folder)
    blame = Blame(rebased)
    if "error" in report:
        message = report["error"]
        raise GraftError(f"{blame.message(message)}: torchgen rejects an entry.\n{message}")

    refused = [
        f"{blame.operator(name)}: {name}: {reason}" for name, reason in report.get("refused", [])
    ]
    if refused := refused or _check_operator_lists(rebased, blame, report["formulas"]):
        raise target.needs_source("honour these changes", refused)
    for name in report["unbound"]:
        log.warning("a graft makes no Python function for %s: call torch.ops.aten.%s", name, name)
    return GeneratedCode(folder, report["formulas"], blame)


def _run_generator(target: Target, unpacked: UnpackedBase, folder: Path) -> dict[str, Any]:
    inputs = [target.tree_folder / path for path in layout.OPERATOR_FILES]
    inputs += sorted(_GENERATOR.glob("*.*"))
    digests = [target.base.key, *map(files.sha256, inputs)]
    stamp = folder / "inputs"  # written last
    if not stamp.exists() or stamp.read_text().split() != digests:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        stock = unpacked.folder / "torchgen/packaged"
        process.run(
            [sys.executable, "-m", "torchfork.build.graft.opgen", stock, folder],
            cwd=target.tree_folder,
            env=process.OWN_MODULES,
            remedy=f"The torchgen of {target.pin.name} did not start; the cause is above.",
            failure=BuildError,
        )
        stamp.write_text("\n".join(digests))
    report: dict[str, Any] = json.loads((folder / "report.json").read_bytes())
    return report


def _check_operator_lists(rebased: Rebased, blame: Blame, generated: Collection[str]) -> list[str]:
    """Of changes to the generator itself, allow only listing an operator that it is run for."""
    path = layout.OPERATOR_LISTS
    before, after = (
        rebased.repo.text("show", f"{revision}:{path}").splitlines()
        for revision in (UPSTREAM, rebased.snapshot)
    )
    allowed = {f'+"{name.partition(".")[0]}",' for name in generated}
    return [
        f"{blame.line(path, line[1:])}: {path}: `{line}` would change operators for which a "
        "graft generates nothing"
        for line in list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]
        if not line.startswith("@@") and line.replace(" ", "") not in allowed
    ]
