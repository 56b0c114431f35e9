"""Undoing Inductor's recycling of memory, where it holds a dead buffer to put a result there.

That write would seem to need the dead value, and so would each of its replays. So the buffer is
freed after its last use, and the result gets new memory. The same line of generated code also
begins an update in place, which is told apart by what is next done with the buffer.
"""

from __future__ import annotations

import ast
import collections
import itertools
from collections.abc import Mapping, Sequence

from torch.dtr._hooks.compiled.kernels import Kernel


def undo(
    body: list[ast.stmt], lines: Sequence[str], kernels: Mapping[str, Kernel]
) -> list[ast.stmt]:
    """Return a block of statements that needs `_C.Husk` among its globals."""
    mentions: dict[str, list[int]] = collections.defaultdict(list)
    for place, statement in enumerate(body):
        for name in {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}:
            mentions[name].append(place)
    before: dict[int, list[ast.stmt]] = collections.defaultdict(list)
    for place, pair in enumerate(itertools.pairwise(body)):
        match pair:
            case ast.Assign([ast.Name(new)]), ast.Delete([ast.Name(old)]) as deletion if (
                lines[deletion.lineno - 1].endswith(f"; del {old}  # reuse")
                and mentions[new][0] == place < mentions[new][-1]
                and _makes(body[mentions[new][1]], new, kernels)
            ):
                dead_from = max((use + 1 for use in mentions[old] if use < place), default=place)
                before[dead_from].append(_parse(f"{old} = Husk({old})", deletion))
                before[place].append(_parse(f"{old} = {old}.renew()", deletion))
    return [each for place, last in enumerate(body) for each in (*before[place], last)]


def _parse(line: str, beside: ast.stmt) -> ast.stmt:
    return ast.increment_lineno(ast.parse(line), beside.lineno - 1).body[0]


def _makes(statement: ast.stmt, name: str, kernels: Mapping[str, Kernel]) -> bool:
    """Whether a statement has this buffer as a result, and as nothing else."""
    match statement:
        case ast.Expr(ast.Call(callee, arguments, keywords)):
            results = [keyword.value for keyword in keywords if keyword.arg == "out"]
            if kernel := kernels.get(ast.unparse(callee)):
                results = kernel.results_among(arguments)
            names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            return all(node in results for node in names if node.id == name)
    return False
