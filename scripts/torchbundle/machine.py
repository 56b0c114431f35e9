"""What the tests run on, as the fork's torch sees it."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from torchbundle import BundleError
from torchbundle.child import describe_exit, started
from torchbundle.installation import Installation

NO_GPU = "torch sees no GPU"
_PROBE = """
import json, sys, double, torch.dtr
count = torch.cuda.device_count() if torch.cuda.is_available() else 0
gpus = [torch.cuda.get_device_name(index) for index in range(count)]
with open(sys.argv[1], "w") as file:
    json.dump({"gpus": gpus, "is_double": bool(gpus) and double.is_loaded()}, file)
"""


@dataclass(frozen=True)
class Machine:
    gpus: list[str]
    is_double: bool  # the suite's stand-in for CUDA, whose kernels compute nothing

    @classmethod
    def probe(cls, installation: Installation, deadline: float) -> Machine:
        with tempfile.TemporaryDirectory() as folder:
            facts = Path(folder, "facts")
            with started(installation, ["-c", _PROBE, str(facts)], Path(folder, "log")) as child:
                status = child.wait(deadline)
            if status is None:
                raise BundleError("the time was over before torch had started. Raise --minutes.")
            if status != 0:
                cause = describe_exit(status)
                raise BundleError(f"the fork does not start here; {cause}:\n{child.last_words()}")
            return cls(**json.loads(facts.read_bytes()))

    @property
    def has_real_gpu(self) -> bool:
        return bool(self.gpus) and not self.is_double

    @property
    def unfit_marks(self) -> dict[str, str]:
        """Why not to run tests with these marks: they would go to the double, and pass for ours."""
        if not self.gpus:
            return dict.fromkeys(("cuda", "gpu", "double"), NO_GPU)
        return {} if self.is_double else {"double": "it is for the double, not for a GPU"}

    @property
    def name(self) -> str:
        if self.is_double:
            return "the double"
        kinds = [(self.gpus.count(name), name) for name in dict.fromkeys(self.gpus)]
        return ", ".join(name if n == 1 else f"{n} x {name}" for n, name in kinds) or "no GPU"
