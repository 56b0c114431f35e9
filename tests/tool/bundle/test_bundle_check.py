"""A bundle's `check`, on a miniature suite with every kind of trouble in it."""

import json
import signal
import time
from pathlib import Path

from fakes import write
from hosts import Host

HEAD = "import os, pathlib, time, pytest\npytestmark = pytest.mark.cuda\n"
FINE = HEAD + "def test_fine(): open(os.environ['RAN'], 'a').write(__name__ + ' ')\n"
BENCH = """\
import os, sys
open(os.environ["RAN"], "a").write("bench ")
print(*sys.argv[1:])
sys.exit(int(os.environ.get("BENCH", 0)))
"""
FILES = ["smoke", "zoo", "cuda_streams", "cuda_memory", "cuda_libraries", "another"]
SUITE = {
    "pyproject.toml": "[tool.pytest.ini_options]\nxfail_strict = true\n",
    "tests/double.py": "import os\nis_loaded = lambda: 'DOUBLE' in os.environ\n",
    "tests/bench/__main__.py": BENCH,
    **{f"tests/dtr/test_{name}.py": FINE for name in FILES},
}
TROUBLE = """
import torch.cuda
def test_wrong(): assert 1 == 2
def test_crashes(): os.abort()
def test_exits(): os._exit(0)
def test_hangs(): time.sleep(600)
@pytest.mark.timeout(600)
def test_asks_for_time(): time.sleep(1.5)
def test_faults(): os.environ["FAULTED"] = "1"; assert False
def test_after_a_fault(): assert "FAULTED" not in os.environ
def test_imports(): import no_such_library.part
def test_imports_or_skips(): pytest.importorskip("no_such_library")
def test_lacks_part_of_torch(): import torch.no_such_module
@pytest.mark.xfail(reason="a cause")
def test_gap(): assert False
@pytest.mark.double
def test_of_the_double(): pass
@pytest.fixture
def untidy(): yield; assert False
def test_untidy(untidy): pass
"""
WAITS = """
def test_waits():
    pathlib.Path(os.environ["RAN"] + ".pid").write_text(str(os.getpid()))
    time.sleep(float(os.environ.get("WAIT", 600)))
"""


def check(host, *arguments, status, **env):
    return host.run("check", *arguments, status=status, RAN=host.folder / "ran", **env)


def ran(host):
    return [word.removeprefix("test_") for word in (host.folder / "ran").read_text().split()]


def results(folder):
    tests = json.loads((folder / "results.json").read_bytes())["tests"]
    return {test.rpartition("test_")[2]: result for test, result in tests.items()}


def test_goes_in_order_resumes_and_names_the_device(fork):
    host = Host.of(fork, SUITE)
    output = check(host, "--only", "smoke", status=3, PYTHONDONTWRITEBYTECODE="1")
    assert "Unfinished on Big Card: 1 passed" in output
    assert any(host.folder.glob("cache/**/graft/torch/__pycache__/*.pyc"))
    assert "Unfinished on Big Card: 6 passed" in check(host, status=3, BENCH="3")
    assert "Passed on Big Card: 7 passed, 0 failed, 0 not run." in check(host, status=0)
    assert "Passed on Big Card" in check(host, status=0)
    assert ran(host) == [*FILES[:5], "bench", "another", "bench"]
    (folder,) = host.folder.glob("dtr-check-*-big-card")
    assert "--size=real" in (folder / "benchmark.log").read_text()
    assert "Passed on Big Card" in (folder / "summary.txt").read_text()

    output = check(host, "--output", folder, status=2, GPUS="A,A")
    assert "on Big Card, and this is" in output and "on 2 x A" in output
    write(folder, {"results.json": "[]"})
    assert "holds no results" in check(host, status=2)
    assert "not a positive number" in check(host, "--minutes=nan", status=2)


def test_never_passes_without_a_gpu(fork):
    smoke = "def test_cpu(): pass\nimport pytest\n@pytest.mark.cuda\ndef test_cuda(): pass\n"
    host = Host.of(fork, SUITE | {"tests/dtr/test_smoke.py": smoke})
    output = check(host, status=4, GPUS="")
    assert "Nothing failed on no GPU: 1 passed, 0 failed, 7 not run." in output
    assert "The double is not a GPU" in check(host, "--output=out", status=4, DOUBLE="1")
    assert "--size=tiny" in (host.folder / "out/benchmark.log").read_text()


def test_survives_every_trouble_and_says_which_it_was(fork):
    trouble = {
        "tests/dtr/test_zoo.py": HEAD + TROUBLE,
        "tests/dtr/test_zoo_import_crashes.py": HEAD + "os.abort()",
        "tests/dtr/test_zoo_needs_a_library.py": HEAD + "import no_such_library",
        "tests/dtr/test_zoo_unreadable.py": HEAD + "def",
        "tests/dtr/test_cuda_streams.py": FINE + "import atexit; atexit.register(os.abort)",
        "tests/dtr/test_cuda_memory.py": "def test_on_the_cpu(): pass",
    }
    host = Host.of(fork, SUITE | trouble)
    output = check(host, "--output=out", "--test-minutes=0.02", status=1, BENCH="1")
    assert "FAILED on Big Card" in output and "Call check again" not in output
    found = results(host.folder / "out")

    def having(outcome):
        return {name for name, result in found.items() if result["outcome"] == outcome}

    assert having("passed") == {"fine", "asks_for_time", "after_a_fault"}
    lack_a_library = {"imports", "imports_or_skips", "zoo_needs_a_library.py"}
    assert having("not run") == {*lack_a_library, "of_the_double"}
    assert having("known gap") == {"gap"}
    assert having("failed") == {
        *("wrong", "crashes", "exits", "hangs", "faults", "lacks_part_of_torch", "untidy"),
        *("zoo_import_crashes.py", "zoo_unreadable.py", "streams, outside any test", "memory"),
        "python -m bench gpu",
    }
    assert all("no_such_library" in found[name]["reason"] for name in lack_a_library)
    assert "signal 6" in found["crashes"]["reason"]
    assert "in test_hangs" in found["hangs"]["detail"]


def test_a_hang_ends_with_the_time_and_holds_nothing_up_for_ever(fork):
    host = Host.of(fork, SUITE | {"tests/dtr/test_zoo.py": HEAD + WAITS})
    pid, out = host.folder / "ran.pid", host.folder / "out"

    def run_into_the_hang():
        """End by the time limit, which on a slow machine must be longer to get that far."""
        pid.unlink(missing_ok=True)
        for minutes in (0.06, 0.2, 1):
            limit = f"--minutes={minutes}"
            host.start("check", "--output=out", limit, RAN=host.folder / "ran").communicate()
            if pid.exists():
                return

    process = host.start("check", "--output=out", RAN=host.folder / "ran")
    while not (pid.exists() and pid.read_text()):
        assert process.poll() is None
        time.sleep(0.05)
    assert results(out)["fine"]["outcome"] == "passed"
    assert "another check is writing" in check(host, "--output=out", status=2)
    process.terminate()
    assert "interrupted" in process.communicate()[0]
    assert process.returncode == 128 + signal.SIGINT
    assert not Path("/proc", pid.read_text()).exists()

    for cut_offs in (1, 2):
        run_into_the_hang()
        assert results(out)["waits"]["cut_offs"] == cut_offs
    assert ran(host) == ["smoke"]
    output = check(host, "--output=out", status=0, WAIT="0")
    assert output.index("test_another.py") < output.index("test_waits")
