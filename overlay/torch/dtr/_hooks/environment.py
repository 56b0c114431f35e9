"""The fork's section of `python -m torch.utils.collect_env`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping

import torch
from torch.dtr import _C

# What changes how memory is allocated, or whether a replay repeats its first run.
_VARIABLES = (
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_LAUNCH_BLOCKING",
    "LD_PRELOAD",
    "MALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "THP_MEM_ALLOC_ENABLE",
)


def describe() -> str:
    """Return the pin, the stack and the settings. A damaged installation is reported too."""
    try:
        facts = _build()
    except (OSError, ValueError, KeyError) as error:
        facts = {"Build": f"Could not collect ({error!r})"}
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    facts |= {"Settings": _pairs(_C.settings()), "Environment": _pairs(variables)}
    return "\n".join(["DTR fork:", *(f"{name}: {fact or 'None'}" for name, fact in facts.items())])


def _build() -> dict[str, str]:
    info = torch.dtr.build_info()
    stack, toolchain = info["stack"], info["toolchain"]
    facts = {
        "Version": info["version"],
        "Pin": f"{info['pin']['name']} ({info['pin']['commit']})",
        "Route": f"{info['route']}, on {info['base']['version']}",
        "Stack": f"{stack['hash']}, revision {stack['revision']}, overlay {stack['overlay']}",
        "Patches": ", ".join(f"{patch['file']} ({patch['status']})" for patch in info["patches"]),
        "Edits in the tree": ", ".join(stack["tree_edits"]),
        "Toolchain": f"{toolchain['compiler']}, Python {toolchain['python']}",
    }
    if "profile" in info:
        return facts | {"Profile": f"{info['profile']['name']}: {_pairs(info['profile']['env'])}"}
    return facts | {"Compile flags": shlex.join(toolchain["compile_flags"])}


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
