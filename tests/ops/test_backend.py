"""Choosing a backend, falling back, and what importing costs."""

import re
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import trollfn
from tests.support.processes import run_python
from trollfn._backends import choice as choosing

CARD = torch.device("cuda", 0)
LAUNCHER = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher"};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&module); }
"""


@pytest.fixture(autouse=True)
def _undecided(monkeypatch):
    monkeypatch.delenv("TROLLFN_BACKEND", raising=False)
    choosing._triton_works.cache_clear()
    yield
    choosing._triton_works.cache_clear()


def test_the_switch(monkeypatch):
    x = torch.ones(3)
    assert (trollfn.backend(x), trollfn.backend(x.to("meta"))) == ("llvm", "tensor")
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    assert trollfn.backend(x) == "tensor"
    monkeypatch.setenv("TROLLFN_BACKEND", "llvm")
    with pytest.raises(ValueError, match="needs a CPU tensor"):
        choosing.backend_for(CARD)
    monkeypatch.setenv("TROLLFN_BACKEND", "fast")
    with pytest.raises(ValueError, match="TROLLFN_BACKEND must be 'auto', 'triton', 'llvm' or 'tensor', got 'fast'"):
        trollfn.rolling_mean(x, 2)
    monkeypatch.setenv("TROLLFN_BACKEND", "triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="needs a CUDA tensor"):
        trollfn.rolling_mean(x, 2)


def assert_warns_once(reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [choosing.backend_for(CARD) for _ in range(2)] == ["tensor", "tensor"]
    (warning,) = caught
    assert reason in str(warning.message)


@pytest.mark.parametrize(
    "hidden", ["sys.modules['triton'] = None", "sys.path[:0] = sys.argv[1:]"], ids=["none", "stray"]
)
def test_without_triton_it_warns(hidden, tmp_path):
    (tmp_path / "triton").mkdir()
    (tmp_path / "triton/__init__.py").touch()
    code = (
        f"import sys, torch, warnings; from trollfn._backends import choice as backend; {hidden};"
        "warnings.showwarning = lambda message, *rest: print(message); print(backend.backend_for(torch.device('cuda')))"
    )
    assert re.fullmatch(r"trollfn: Triton is not installed .*\ntensor\n", run_python("-c", code, tmp_path))


@pytest.mark.parametrize(
    "error", [RuntimeError("no C compiler"), AssertionError("libcuda.so cannot be found"), PermissionError("the cache")]
)
def test_a_triton_that_cannot_compile_warns_once(error, monkeypatch):
    pytest.importorskip("triton", "3.6")
    from trollfn_kernels.triton.runtime import probe

    def refuse(*arguments, **options):
        raise error

    monkeypatch.setattr(probe._add_one, "warmup", refuse)
    monkeypatch.setattr(torch.cuda, "device", torch.device)
    assert_warns_once(str(error))


@pytest.mark.parametrize(
    "fault",
    ["sys.modules['llvmlite'] = None", "import llvmlite.binding as llvm; llvm.check_jit_execution = lambda: open('')"],
    ids=["missing", "forbidden"],
)
def test_an_llvmlite_that_cannot_run_warns_once(fault):
    code = (
        f"import sys, torch, trollfn, warnings; {fault}; warnings.simplefilter('always', RuntimeWarning);"
        "warnings.showwarning = lambda message, *rest: print(message); x = torch.arange(4.0);"
        "print([trollfn.rolling_sum(x, 2)[-1].item() for _ in range(3)], trollfn.backend(x))"
    )
    assert re.fullmatch(r"trollfn: llvmlite cannot run here .*\n\[5.0, 5.0, 5.0\] tensor\n", run_python("-c", code))


def probed(capability, *settings):
    """The probe's verdict, with a driver that needs no card and builds its launchers as Triton 3.6 does."""
    pytest.importorskip("triton", "3.6")
    code = f"""
import os, sys, torch, triton, types
from triton.backends.compiler import GPUTarget
from triton.runtime.build import compile_module_from_src
from trollfn._backends.choice import _triton_works
os.environ.update(each.split("=", 1) for each in sys.argv[1:])
torch.cuda.device = torch.device
triton.runtime.driver.set_active(types.SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: GPUTarget("cuda", {capability}, 32),
    launcher_cls=lambda source, metadata: compile_module_from_src({LAUNCHER!r}, "launcher"),
))
cache = triton.knobs.cache.dir
print(_triton_works(torch.device("cuda")))
assert triton.knobs.cache.dir == cache
"""
    return run_python("-c", code, *settings).split()[-1] == "True"


def test_the_probe_tells_a_card_that_is_too_old():
    assert not probed(60)


def test_a_warm_cache_does_not_hide_a_missing_c_compiler_from_the_probe(tmp_path):
    assert probed(80, f"TRITON_CACHE_DIR={tmp_path}")
    assert not probed(80, f"TRITON_CACHE_DIR={tmp_path}", f"CC={tmp_path / 'missing'}")


def test_threads_load_their_launchers_one_at_a_time():
    pytest.importorskip("triton", "3.6")
    from trollfn_kernels.triton.runtime import probe

    loading = []

    def load(source):
        loading.append(source)
        time.sleep(0.01)
        return loading[-1]

    driver = mock.Mock(launcher_cls=load)
    probe.load_launchers_in_turn(driver)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(driver.launcher_cls, range(8))) == list(range(8))


def test_a_warm_cache_and_no_c_compiler_on_the_card(gpu, monkeypatch, tmp_path):
    """Triton 3.6 then falls back. Later ones build no launchers, and carry on."""
    monkeypatch.delenv("TROLLFN_BACKEND")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    code = "import torch, trollfn; x = torch.arange(4.0).cuda(); print(trollfn.{}(x, 2)[-1].item(), trollfn.backend(x))"
    assert run_python("-c", code.format("rolling_sum")) == "5.0 triton\n"
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    assert run_python("-c", code.format("rolling_median")).startswith("2.5 ")


def test_the_interpreter_works_as_the_manual_says():
    pytest.importorskip("triton", "3.6")
    code = (
        "import os; os.environ.update(TROLLFN_BACKEND='triton', TRITON_INTERPRET='1'); import torch, trollfn;"
        "x = torch.arange(4.0); print([f(x, 2)[-1].item() for f in (trollfn.rolling_sum, trollfn.rolling_median)])"
    )
    assert run_python("-c", code) == "[5.0, 2.5]\n"


def test_any_other_error_is_raised_and_turns_nothing_off(kernels, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("broken kernel")

    x = kernels.put(torch.ones(14, dtype=torch.float64))
    if not kernels.interpreted:
        monkeypatch.delenv("TROLLFN_BACKEND")
    monkeypatch.setattr("trollfn_kernels.triton.runtime.plans._launch", fail)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="broken kernel"):
            trollfn.rolling_mean(x, 5)


def test_tensor_operations_on_the_card(gpu, monkeypatch):
    x = torch.randn(3, 500, device=gpu.device, dtype=torch.float64)
    calls = [lambda: trollfn.rolling_kurt(x, 5), lambda: trollfn.rolling_median(x, 5), lambda: trollfn.ewm_var(x, 0.1)]
    monkeypatch.delenv("TROLLFN_BACKEND")
    assert trollfn.backend(x) == "triton"
    fused = [call() for call in calls]
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    torch.testing.assert_close([call() for call in calls], fused, equal_nan=True)


def test_an_old_triton_is_named(tmp_path):
    (tmp_path / "triton.py").write_text("__version__ = '3.4.0'")
    code = (
        "import sys, torch, warnings; from trollfn._backends import choice as backend; sys.path[:0] = sys.argv[1:];"
        "warnings.showwarning = lambda message, *rest: print(message); print(backend.backend_for(torch.device('cuda')))"
    )
    assert re.fullmatch(r".* need Triton 3.6 or newer, got 3.4.0.*\ntensor\n", run_python("-c", code, tmp_path))


def test_importing_loads_no_compiler_and_a_cpu_needs_neither_triton_nor_dynamo():
    run_python(
        "-c",
        "import sys, torch; before = set(sys.modules); import trollfn;"
        "assert not {'llvmlite', 'trollfn_kernels'} & set(sys.modules);"
        "x = torch.ones(9, requires_grad=True); trollfn.ewm_mean(trollfn.rolling_std(x, 3), 0.5).sum().backward();"
        "assert not {'triton', 'torch._dynamo'} & (set(sys.modules) - before)",
    )
