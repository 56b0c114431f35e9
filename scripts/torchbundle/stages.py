"""What `check` does, the most telling first."""

import re
from dataclasses import dataclass
from pathlib import Path

# To import no more files than needed.
_MAY_USE_CUDA = re.compile(rb"cuda|device|gpu|double", re.IGNORECASE)


@dataclass(frozen=True)
class Stage:
    name: str
    patterns: tuple[str, ...] = ()  # a file belongs to the first stage that it matches
    needs_gpu: bool = True  # and then takes only the tests of CUDA

    def files(self, folder: Path) -> list[Path]:
        earlier = [each for stage in STAGES[: STAGES.index(self)] for each in stage.patterns]
        paths = (path for each in self.patterns for path in sorted(folder.rglob(each)))
        return [
            path
            for path in dict.fromkeys(paths)
            if not any(map(path.match, earlier)) and _MAY_USE_CUDA.search(path.read_bytes())
        ]


BENCHMARK = Stage("benchmark")
STAGES = (
    Stage("smoke", ("test_smoke.py",), needs_gpu=False),
    Stage("zoo", ("test_zoo*.py",)),
    Stage("streams", ("test_cuda_streams.py",)),
    Stage("memory", ("test_cuda_memory.py",)),
    Stage("libraries", ("test_cuda_libraries.py",)),
    BENCHMARK,
    Stage("rest", ("test_cuda*.py", "test_*.py")),
)
