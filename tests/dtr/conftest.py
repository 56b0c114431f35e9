"""Options, markers and fixtures of the DTR suite, which runs in a built wheel."""

import gc
import os

import pytest
import torch
from support import seed
from training import deterministic_algorithms

from double import plugin

# Or on CUDA, transformers fetches other kernels from its hub.
os.environ["USE_HUB_KERNELS"] = "NO"

# Most budgets here are far smaller than cuBLAS's workspace, which 2.16 takes anew for each call.
os.environ.setdefault("TORCH_CUBLAS_WORKSPACE_CACHE", "1")

REPORTS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption(
        "--full",
        action="store_true",
        help="run all of upstream's databases and many random programs, not the quick slice",
    )
    parser.addoption(
        "--deterministic",
        action="store_true",
        help="run each test under torch.use_deterministic_algorithms(True)",
    )


def pytest_configure(config):
    given = [option for option in ("--full", "--deterministic") if config.getoption(option)]
    plugin.register(config, given)
    config.stash[REPORTS] = []


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """No workers on a GPU, since some tests fill it."""
    return 0 if torch.cuda.is_available() else None


def pytest_sessionfinish(session):
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["reports"] = session.config.stash[REPORTS]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    node.config.stash[REPORTS] += getattr(node, "workeroutput", {}).get("reports", [])


def pytest_terminal_summary(terminalreporter, config):
    for title, text in config.stash[REPORTS]:
        terminalreporter.section(title)
        terminalreporter.write_line(text)


@pytest.fixture(scope="session")
def full(pytestconfig):
    """Whether the long form of a test was asked for."""
    return pytestconfig.getoption("full")


@pytest.fixture(scope="session")
def report(pytestconfig):
    """`report(title, text)` prints the text at the end of the run."""
    return lambda title, text: pytestconfig.stash[REPORTS].append((title, text))


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def audited():
    """Check the graph's invariants after every operator."""
    torch.dtr._C.set_audited(True)
    yield
    torch.dtr._C.set_audited(False)


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Many tests collect garbage, and need not search all that has been imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def deterministic_if_asked(pytestconfig):
    with deterministic_algorithms(pytestconfig.getoption("deterministic")):
        yield


@pytest.fixture(autouse=True)
def idle_runtime():
    """Seed each test, and leave no budget, history or open block to the next."""
    seed()
    yield
    torch.unset_memory_budget()
    torch.clear_checkpointpool()
    assert not (torch.ones(1024) + 1).is_checkpoint(), "the test left a block open"
