"""The compiled CPU engines write raw memory, on several threads, in code for one processor or another."""

import math
import mmap
import platform
import sys

import llvmlite.binding as llvm
import pytest
import torch

import trollfn
from tests.support.cases import BY_ID, arrivals, assert_matches, gappy, gradients, packed
from tests.support.guards import Guards
from tests.support.processes import run_python
from tests.support.steps import damped
from trollfn_kernels.llvm.runtime import machine, memory

pytestmark = pytest.mark.usefixtures("compiled_cpu")

X86 = {
    "avx2": machine.Target(llvm.get_process_triple(), "haswell", "+avx2"),
    "avx512f": machine.Target(llvm.get_process_triple(), "skylake-avx512", "+avx512f"),
}
ELSEWHERE = {
    "apple": (machine.Target("arm64-apple-darwin", "apple-m1", "+neon"), "fadd.4s"),
    "windows": (machine.Target("x86_64-pc-windows-msvc", "haswell", "+avx2"), "vaddps"),
}


def _call(name, size=20, along=None, **more):
    def call(x):
        case = BY_ID[name]
        with torch.random.fork_rng([]):
            torch.manual_seed(1)
            times, ids = arrivals(x.shape[-1]), packed(*x.shape, mean=300)
            labels = {"segments": ids, "groups": ids, "window": torch.randint(-1, size, x.shape)}
            labels["at"] = times[torch.randperm(len(times))] + 1
        options = case.timed(times, size) if along in ("times", "at") else case.options(size)
        return case(x, **options | more | ({along: labels[along]} if along in labels else {}))

    return call


# Between them they take every way through every engine.
CALLS = {
    "runs": _call("rolling_std", 3),
    "loose steps": _call("rolling_std", 37, center=True),
    "cores": _call("rolling_std", 2500, center=True),
    "scan": _call("expanding_std"),
    "window segments": _call("rolling_mean", along="segments"),
    "ranges": _call("rolling_std", 300, "times"),
    "scatter": _call("rolling_max", 50),
    "derived": _call("rolling_max_drawdown", 610, center=True),
    "recurrence": _call("ewm_var"),
    "recurrence segments": _call("ewm_mean", along="segments"),
    "sorted lanes": _call("rolling_median", 21),
    "counting lanes": _call("rolling_rank", 21),
    "sections": _call("rolling_median", 700),
    "passes": _call("rolling_mad", 9, center=True),
    "weights in segments": _call("rolling_weighted_mean", 9, "segments"),
    "marks": _call("rolling_nunique", 9, "times"),
    "rank sums": lambda x: trollfn.rolling_spearman(x, x.sin(), 40, min_periods=3),
    "lags": _call("pct_change", 6, "segments"),
    "section ranks": _call("rolling_rank", 40, "times"),
    "queries": _call("rolling_std", 300, "at"),
    "own windows": _call("rolling_max", 40, "window"),
    "asked quantiles": _call("rolling_median", 40, "at"),
    "asked passes": _call("rolling_mad", 9, "window"),
    "row ranks": lambda x: trollfn.cross_rank(x, across=-1, groups=torch.arange(x.shape[-1]) ** 2 % 7),
    "groups": lambda x: trollfn.cross_mean(x, across=-1, groups=torch.arange(x.shape[-1]) ** 2 % 53),
    "counting": _call("ewm_mean", along="groups"),
    "sequential": lambda x: damped(x, 0.2, nan_policy="omit"),
}
LAYOUTS = {
    "one step": lambda: gappy(3, 1),
    "short": lambda: gappy(17, 15),
    "one long": lambda: gappy(20_011),
    "few": lambda: gappy(3, 4099),
    "time first": lambda: gappy(3001, 35).T,
}


def answers(call, x, cotangent):
    return torch.stack([call(x), *gradients(call, [x], cotangent)])


def pretend(target, monkeypatch):
    machine.host()
    monkeypatch.setattr(machine, "host", lambda: target)


@pytest.fixture
def threads():
    yield torch.set_num_threads
    torch.set_num_threads(1)


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("vectors", X86 if platform.machine() == "x86_64" else ["its own"])
def test_every_engine_stays_inside_its_memory(call, vectors, monkeypatch):
    if vectors in X86:
        if f"+{vectors}" not in machine.host().features:
            pytest.skip(f"this processor has no {vectors}")
        pretend(X86[vectors], monkeypatch)
    monkeypatch.setattr(memory, "SMALL_SCRATCH", 2**17)
    monkeypatch.setattr("trollfn._frontend.groups._LEAST_MOVED_BY_A_KERNEL", 1)
    monkeypatch.setattr("trollfn._backends.specs._LEAST_FOR_RUNS", 1)
    for make in LAYOUTS.values():
        x = make()
        cotangent = torch.randn_like(x)
        with monkeypatch.context() as reference:
            reference.setenv("TROLLFN_BACKEND", "tensor")
            want = answers(CALLS[call], x, cotangent)
        for guards in (Guards(at_end=True), Guards(at_end=False)):
            with guards.on_every_allocation():
                got = answers(CALLS[call], guards.copy(x), guards.copy(cotangent))
            assert_matches(got, want, 1e-8)


@pytest.mark.parametrize("window", [1, 5, 16, 17, 31, 32, 200, 530, 10**9])
@pytest.mark.parametrize("placing", [{}, {"center": True}, {"closed": "left"}], ids=str)
def test_a_derived_gradient_at_every_depth_and_remainder(window, placing, monkeypatch):
    def call(x):
        return trollfn.rolling_max_drawdown(x, window, min_periods=1, **placing)

    for x in (gappy(1), gappy(17, 15), gappy(2, 700)):
        cotangent = torch.randn_like(x)
        with monkeypatch.context() as reference:
            reference.setenv("TROLLFN_BACKEND", "tensor")
            want = answers(call, x, cotangent)
        assert_matches(answers(call, x, cotangent), want)


@pytest.mark.slow
def test_the_guards_notice_a_write_past_either_end():
    code = (
        "import ctypes, sys, torch; from tests.support.guards import Guards; guards = Guards(at_end=True)\n"
        "with guards.on_every_allocation(): ctypes.memset(torch.empty(5).data_ptr() + int(sys.argv[1]), 0, 1)"
    )
    run_python("-c", code, "19")
    with pytest.raises(AssertionError, match="a guard zone was written"):
        run_python("-c", code, "-1")
    with pytest.raises(AssertionError, match=r"Segmentation fault|Bus error"):
        run_python("-X", "faulthandler", "-c", code, "20")


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("shape", [(300_000,), (70, 5000)], ids=str)
def test_no_result_depends_on_the_number_of_threads(call, shape, threads):
    x, cotangent = gappy(2, *shape)
    alone = answers(CALLS[call], x, cotangent)
    threads(5)
    assert_matches(answers(CALLS[call], x, cotangent), alone, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ELSEWHERE)
def test_every_engine_compiles_to_vectors_for_other_systems(name):
    """In a process of its own, where nothing that is compiled is ever run."""
    code = f"""
import llvmlite.binding as llvm, torch
from tests.kernels import test_cpu_engines as tests
from trollfn_kernels.llvm.runtime import launching, machine
llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
(target, instruction), texts = tests.ELSEWHERE[{name!r}], []
def assembled(target, functions):
    with machine.optimised(target, machine.assembly(functions)) as (module, its_machine):
        texts.append(its_machine.emit_assembly(module))
    return machine.Code([1] * len(functions), None)
machine.host, machine.compiled, launching._Launch.run = lambda: target, assembled, lambda *arguments: None
for call in tests.CALLS.values():
    tests.answers(call, torch.ones(50), torch.ones(50))
assert any(instruction in text for text in texts)
assert not any("chkstk" in text for text in texts), "the JIT could not find Windows' probe for a large stack frame"
print(len(texts))
"""
    assert int(run_python("-c", code)) > len(CALLS)


def test_no_window_or_length_compiles_again(monkeypatch):
    def sweep(sizes, shapes):
        for name in ("rolling_std", "rolling_max", "expanding_std", "rolling_median", "rolling_rank", "ewm_var"):
            for size, x in ((size, gappy(*shape)) for size in sizes for shape in shapes):
                answers(_call(name, size), x, x)

    sweep([5], [(2, 50)])
    monkeypatch.setattr(machine, "compiled", lambda *arguments: pytest.fail("it compiled again"))
    sweep([1, 16, 201, 3000, 10**12], [(1,), (40, 77), (9001,)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_types_convert_as_torch_does(dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    assert_matches(trollfn.rolling_sum(every, 1, nan_policy="propagate"), every, 0)
    for other in (every.roll(1), every[torch.randperm(2**16)]):  # Ties, and sums of all sizes.
        pairs = torch.stack([every, other], 1)
        assert_matches(trollfn.rolling_sum(pairs, 2, nan_policy="propagate")[:, 1], pairs.float().sum(1).to(dtype), 0)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_elementary_functions_over_their_whole_range(name, dtype):
    info, function = torch.finfo(dtype), getattr(torch, name)
    sizes = torch.linspace(math.log(info.tiny) - 10, math.log(info.max) - 1e-3, 20_000, dtype=torch.float64).exp()
    x = torch.cat([sizes, -sizes, torch.linspace(-750, 750, 20_001), torch.tensor([0, -0.5])]).to(dtype)
    # An infinite input would be missing, so the largest are doubled into infinities.
    latest = trollfn.Statistic(lambda x: x, lambda old, new: new, lambda x: function(2 * x))
    got, want = trollfn.rolling_statistic(latest, x, 1), function((2 * x).double()).to(dtype)
    torch.testing.assert_close(got, want, rtol=4 * info.eps, atol=info.tiny, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2**31 + 4096,), (2**15 + 1, 2**16)], ids=["one series", "many"])
def test_more_than_two_billion_elements(shape, threads):
    """The input is untouched zero pages but for its end, so only the output takes memory."""
    threads(4)
    x = torch.frombuffer(mmap.mmap(-1, 2 * math.prod(shape), mmap.MAP_PRIVATE), dtype=torch.bfloat16).view(shape)
    end = x.view(-1)[-3000:].normal_()
    for call in (lambda x: trollfn.rolling_max(x, 20), lambda x: trollfn.ewm_mean(x, 0.5)):
        assert_matches(call(x).view(-1)[-2000:], call(end)[-2000:], 2**-7)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_workers_after_a_first_call():
    run_python(
        "-c",
        """
import torch, trollfn
torch.set_num_threads(3)
x = torch.randn(64, 10_000)
want = trollfn.rolling_std(x, 20)
def collate(numbers):
    torch.set_num_threads(3)
    results = trollfn.rolling_std(x, 20), trollfn.rolling_max(x, 20)
    return [each[-1].tolist() for each in results]
forked = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
for got in torch.utils.data.DataLoader(range(4), collate_fn=collate, **forked):
    assert got[0][19:] == want[-1, 19:].tolist() and got[1][-1] == x[-1, -20:].max()
""",
    )


@pytest.mark.parametrize("call", ["runs", "recurrence", "sections"])
def test_too_little_memory_is_an_ordinary_exception(call, monkeypatch, threads):
    threads(3)
    x = gappy(70, 5000)
    want = CALLS[call](x)
    with pytest.raises(RuntimeError, match="alloc"):
        trollfn.rolling_std(x.expand(10**12, 70, 5000), 5)
    with monkeypatch.context() as short:
        short.setattr(memory, "scratch", lambda *arguments: torch.empty(2**60))
        with pytest.raises(RuntimeError, match="alloc"):
            CALLS[call](x)
    assert_matches(CALLS[call](x), want, 0)
