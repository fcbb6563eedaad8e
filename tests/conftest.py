"""Backends for the tests. With a GPU, Triton runs on it. Without one it runs in its interpreter."""

import collections
import gc
import importlib.metadata
import os
import random
import tempfile
from typing import NamedTuple

import pytest
import torch
from hypothesis import HealthCheck, settings
from packaging.version import Version

from trollfn._backends import fallback
from trollfn._frontend import window_arguments
from trollfn._runtime import launch_cache

QUICK = 4  # cases of each test, without --all
INTERPRETED = 12  # cases of each test in Triton's interpreter, which is slow. A GPU runs them all.
GPU = torch.cuda.is_available()
HAS_TRITON = any(Version(each.version) >= Version("3.6") for each in importlib.metadata.distributions(name="triton"))

os.environ["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"  # It does not notice a changed gradient.
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
torch.set_num_threads(1)
fallback.SMALL_ON_A_GPU = 0  # Small tests are to run the kernels that large calls get.
window_arguments.least_stride = lambda *call: 0  # And short steps the kernels that long ones get.
gc.set_threshold(50_000)  # By default a tenth of the time goes on looking for cycles.
if HAS_TRITON and not GPU:
    os.environ["TRITON_INTERPRET"] = "1"
    from tests.support import interpreter

    interpreter.prepare()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25 if GPU else 12,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the slow tests too, and more than a few cases of each")
    parser.addoption("--draws", type=int, default=40, help="how many calls the differential test draws")


def pytest_configure(config):
    """Gives each run a new cache of CPU kernels. Its xdist workers and other processes inherit the variable."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="trollfn-kernels-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["TROLLFN_CACHE_DIR"] = folder.name


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    interpreted = set()
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = [each for each in parameters if isinstance(each, str)]
        needs_triton = "triton" in names or "kernels" in item.fixturenames
        if needs_triton or {"native", "gpu"} & {*item.fixturenames}:
            item.add_marker(pytest.mark.kernels)
        if needs_triton and not GPU:
            item.add_marker(pytest.mark.slow)
            interpreted.add(item)
    result = yield  # Options such as -k and -m choose among the tests here.
    if config.getoption("--all"):
        kept = (set(items) - interpreted) | _sample_of([each for each in items if each in interpreted], INTERPRETED)
    else:
        kept = _sample_of([each for each in items if not each.get_closest_marker("slow")], QUICK)
    config.hook.pytest_deselected(items=[each for each in items if each not in kept])
    items[:] = [each for each in items if each in kept]
    return result


def _sample_of(items, most):
    """At most so many cases of each test, which are the same in every run."""
    cases = collections.defaultdict(list)
    for item in items:
        cases[item.nodeid.partition("[")[0]].append(item)
    return {item for name, each in cases.items() for item in random.Random(name).sample(each, min(len(each), most))}


class Backend(NamedTuple):
    name: str
    device: str
    interpreted: bool
    span: int  # Series this long fill a tile; tests scale their lengths by it.

    def put(self, *tensors):
        moved = [tensor.to(self.device) for tensor in tensors]
        return moved[0] if len(moved) == 1 else moved


def _use(name, monkeypatch):
    monkeypatch.setenv("TROLLFN_BACKEND", name)
    if name != "triton":
        return Backend(name, "cpu", False, 64 if name == "tensor" else 256)
    if not HAS_TRITON:
        pytest.skip("needs Triton 3.6")
    return Backend(name, "cuda", False, 512) if GPU else Backend(name, "cpu", True, 256)


@pytest.fixture(params=["tensor", "llvm", "triton"])
def backend(request, monkeypatch):
    return _use(request.param, monkeypatch)


@pytest.fixture
def kernels(monkeypatch):
    return _use("triton", monkeypatch)


@pytest.fixture
def compiled_cpu(monkeypatch):
    return _use("llvm", monkeypatch)


@pytest.fixture
def native(monkeypatch):
    """What this machine runs by default, for tests that are too large for the interpreter."""
    return _use("triton" if GPU else "llvm", monkeypatch)


@pytest.fixture(params=["tensor", "llvm", "triton"] if GPU else ["tensor", "llvm"])
def fast_backend(request, monkeypatch):
    return _use(request.param, monkeypatch)


@pytest.fixture
def gpu(monkeypatch):
    if not GPU:
        pytest.skip("needs a GPU")
    return _use("triton", monkeypatch)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _forgotten_launches():
    """A test may change the tuning."""
    launch_cache.clear()
    if HAS_TRITON:
        from trollfn_kernels.triton.runtime.plans import remembered

        remembered.cache_clear()


@pytest.fixture
def poisoned(monkeypatch):
    """An output that a kernel forgets to write must not look right by chance."""

    def poisoning(allocate):
        def call(*args, **kwargs):
            tensor = allocate(*args, **kwargs)
            return tensor.fill_(-12345.0) if tensor.is_floating_point() else tensor

        return call

    monkeypatch.setattr(torch, "empty_like", poisoning(torch.empty_like))
    monkeypatch.setattr(torch, "empty_strided", poisoning(torch.empty_strided))
    monkeypatch.setattr(torch.Tensor, "new_empty", poisoning(torch.Tensor.new_empty))
