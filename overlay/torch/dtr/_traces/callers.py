"""Where a call comes from: the user's line, the module, and whether it is an optimizer's.

The stack tells all three. Hooks would too, but Dynamo guards on them, and modules take other paths
when there are any.
"""

from __future__ import annotations

import itertools
import linecache
import os
import sys
import traceback
import weakref
from types import CodeType, FrameType

import torch
from torch.dtr import _C
from torch.dtr._hooks.compiled.twin import is_generated
from torch.dtr._traces.owners import Owners, json_line

_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_LONGEST_MESSAGE = 4000


class Callers:
    """Numbers the places that call operators, and writes each to the trace once."""

    def __init__(self) -> None:
        self._ids: dict[tuple[str, int, int | None, bool], int] = {}
        self._numbers = itertools.count()
        self._owners = Owners()
        self._stepping: weakref.ref[torch.optim.Optimizer] | None = None
        self._module_call: CodeType = torch.nn.Module._wrapped_call_impl.__code__
        self._optimizer_step: CodeType = torch.optim.Optimizer.profile_hook_step(print).__code__

    def site(self) -> int | None:
        """Return the number of the place that is calling an operator."""
        frame: FrameType | None = sys._getframe().f_back
        user = inner = module = optimizer = None
        while frame is not None:
            code = frame.f_code
            if code is self._module_call:
                if module is None:
                    module = self._module_of(frame)
                if user is not None and module is not None:
                    break
            elif code is self._optimizer_step and optimizer is None:
                # A closure runs inside the step, with gradients on.
                if module is None and (not torch.is_grad_enabled() or user in (None, inner)):
                    optimizer = frame.f_locals["self"]
            elif user is None and not _is_torch(frame):
                user = frame
            inner, frame = frame, frame.f_back
        if optimizer is not None or self._stepping is not None:
            self._follow(optimizer)
        if user is None:
            return None
        return self._number(user, user.f_lineno or 0, module, optimizer is not None)

    def finish(self, error: BaseException | None) -> None:
        """Write what is still due, and the error that ends the recording."""
        self._follow(None)
        if not isinstance(error, Exception | KeyboardInterrupt):
            return
        places = reversed(list(traceback.walk_tb(error.__traceback__)))
        own = (place for place in places if not _is_torch(place[0]))
        site = next((self._number(frame, line, None, False) for frame, line in own), None)
        kind = type(error).__name__
        # Unlike `str`, this cannot fail.
        message = str(traceback.TracebackException(type(error), error, None))[:_LONGEST_MESSAGE]
        _C.write_to_trace(json_line(event="raised", type=kind, message=message, site=site))

    def _follow(self, optimizer: torch.optim.Optimizer | None) -> None:
        last = self._stepping() if self._stepping is not None else None
        if last is not optimizer:
            self._stepping = weakref.ref(optimizer) if optimizer is not None else None
            if last is not None:
                self._owners.add_step(last)

    def _module_of(self, call: FrameType) -> int | None:
        """None for one that its model does not list and that has no weights: it is its caller's."""
        module = call.f_locals["self"]
        number = self._owners.number_of(module)
        if number is not None:
            return number
        frames = (frame for frame, _ in traceback.walk_stack(call))
        chain = [frame.f_locals["self"] for frame in frames if frame.f_code is self._module_call]
        for each in reversed(chain):
            if self._owners.number_of(each) is None and (
                each is chain[-1] or next(each.parameters(), None) is not None
            ):
                self._owners.add_model(each)
        return self._owners.number_of(module)

    def _number(self, frame: FrameType, line: int, module: int | None, optimizer: bool) -> int:
        file = frame.f_code.co_filename
        place = file, line, module, optimizer
        if place not in self._ids:
            number = next(self._numbers)
            fields = {
                "file": file,
                "line": line,
                "function": frame.f_code.co_name,
                "code": linecache.getline(file, line, frame.f_globals).strip(),
                "module": module,
                "optimizer": optimizer,
            }
            _C.write_to_trace(json_line(event="site", id=number, **fields))
            if optimizer or module is not None:
                _C.set_stage_of_site(number, optimizer)
            self._ids[place] = number
        return self._ids[place]


def _is_torch(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_TORCH_FOLDER) or is_generated(frame.f_globals)
