import collections
import os

import jax
import pytest

from jmarl.llm.placement import COMPILER_OPTIONS

# Most tests spend their time compiling, not computing. Subprocesses inherit this.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
# Fixed here, because a run would otherwise choose it, depending on which test came first.
jax.config.update("jax_num_cpu_devices", 2)
COMPILER_OPTIONS["xla_backend_optimization_level"] = 1  # language models do compute


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the cases marked slow")


def pytest_collection_modifyitems(config, items):
    seen, skip = collections.Counter(), pytest.mark.skip(reason="slow; add --slow")
    for item in () if config.getoption("--slow") else items:
        if mark := item.get_closest_marker("slow"):
            every = mark.kwargs.get("every")
            if not every or seen[item.function] % every:
                item.add_marker(skip)
            seen[item.function] += 1


@pytest.fixture
def optimised(monkeypatch):
    """For a test that trains for long: compile as a user's run does."""
    jax.devices()  # XLA reads its flags once, as it starts
    monkeypatch.delenv("XLA_FLAGS")


@pytest.fixture(scope="session", autouse=True)
def private_compilation_cache(tmp_path_factory):
    """One cache for all workers and subprocesses, outside the user's home."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        yield


@pytest.fixture(scope="module", autouse=True)
def forget_compiled_programs():
    """They would add up to many gigabytes."""
    yield
    jax.clear_caches()
