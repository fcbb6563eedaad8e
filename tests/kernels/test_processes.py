"""Forks, interrupts and other threads. What could hang or crash runs in a process of its own, with a time limit."""

import gc
import sys
import threading

import pytest
import torch

import trollfn
from tests.kernels.test_cpu_engines import CALLS
from tests.support.cases import assert_matches, gappy, gradients
from tests.support.processes import run_python
from trollfn_kernels.llvm.codegen.functions import Function
from trollfn_kernels.llvm.runtime import launching, machine

pytestmark = pytest.mark.usefixtures("compiled_cpu")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork or Linux's timers")


def finishes(code):
    run_python("-c", f"import faulthandler; faulthandler.dump_traceback_later(200, exit=True)\n{code}")


@pytest.fixture
def three_threads():
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


IN_A_CHILD = """
import os, signal, traceback
def in_a_child(work):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@on_linux
def test_a_forked_child_can_use_the_threads_of_torch():
    finishes(f"""{IN_A_CHILD}
import numpy as np, torch, trollfn.numpy as tn
torch.set_num_threads(2)
x, ids = np.random.rand(40, 5000), np.arange(5000) % 7
def results():
    integers, grouped = tn.rolling_max((9 * x).astype(int), 5), tn.rolling_sum(x, 5, groups=ids)
    return tn.shift(x, 1), integers, grouped, tn.rolling_sum(x, 5, step=2), tn.rolling_cov_matrix(x[:8], 9)
want = results()
def check():
    assert torch.get_num_threads() == 2
    np.testing.assert_equal(results(), want)
in_a_child(lambda: (check(), in_a_child(check)))
check()
""")


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize(
    "hold",
    [
        "import llvmlite.binding as llvm; llvm.ffi.register_lock_callback(pause, lambda: None)",
        "sys.addaudithook(lambda event, details: event == 'exec' and 'codegen/lanes' in str(details[0]) and pause())",
        "sys.addaudithook(lambda event, details: event == 'exec' and 'runtime/machine' in str(details[0]) and pause())",
    ],
    ids=["in LLVM", "importing an engine", "importing the compiler"],
)
def test_a_fork_while_another_thread_holds_a_lock(hold):
    finishes(f"""{IN_A_CHILD}
import sys, threading, time, torch, trollfn
is_held = threading.Event()
def pause():
    if not is_held.is_set():
        is_held.set()
        time.sleep(0.5)
{hold}
def check(function=trollfn.rolling_max, last=3):
    assert function(torch.arange(4.0), 2)[-1] == last
thread = threading.Thread(target=check, args=(trollfn.rolling_sum, 5))
thread.start()
is_held.wait()
in_a_child(check)
thread.join()
check()
""")


@on_linux
def test_a_fork_while_another_thread_traces_a_formula():
    finishes(f"""{IN_A_CHILD}
import threading, torch, trollfn
from trollfn._stats.ewm import formulas as exponential
is_held, has_forked, link = threading.Event(), threading.Event(), exponential.link
def paused(*arguments):
    if not is_held.is_set():
        is_held.set()
        has_forked.wait()
    return link(*arguments)
def work():
    trollfn.ewm_var(torch.rand(9), 0.5)
exponential.link = paused
threading.Thread(target=work).start()
is_held.wait()
try:
    in_a_child(work)
finally:
    has_forked.set()
""")


@on_linux
def test_an_interrupt_at_any_call_into_llvm_does_no_harm():
    finishes("""
import gc, itertools, os, signal, threading, torch, trollfn
import llvmlite.binding as llvm
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.codegen.functions import Function
os.environ["TROLLFN_CACHE_DIR"] = os.devnull  # Every attempt has to compile.
target, calls, chosen = machine.host(), itertools.count(), -1
def interrupt():
    if next(calls) == chosen:
        os.kill(os.getpid(), signal.SIGINT)
def attempt():
    try:
        return machine.compiled(target, [Function(0, target.lanes)])
    except KeyboardInterrupt as caught:
        kept = caught  # This makes a cycle, which the collector frees.
signal.signal(signal.SIGINT, signal.default_int_handler)
llvm.ffi.register_lock_callback(interrupt, lambda: None)
code = attempt()
for chosen in range(next(calls)):
    calls = itertools.count()
    assert attempt() is None
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        while thread in threading.enumerate():
            pass
    gc.collect()
other = threading.Thread(target=lambda: trollfn.rolling_sum(torch.ones(4), 2))
other.start(), other.join()
assert trollfn.rolling_sum(torch.ones(4), 2)[-1] == 2
""")


def test_compiled_code_holds_no_llvm_context_for_the_collector_to_free_too_early():
    code = machine.compiled(machine.host(), [Function(0, machine.host().lanes)])
    assert code.addresses[0]
    contexts = [each for each in gc.get_objects() if type(each).__name__ == "ContextRef"]
    assert all(each.closed for each in contexts)


@on_linux
@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_a_kernel_that_would_run_for_hours(threads):
    finishes(f"""
import signal, sys, torch, trollfn
torch.set_num_threads({threads})
x = torch.randn(10**7)
want = trollfn.rolling_mad(x[:200_000], 20, min_periods=1)
signal.signal(signal.SIGALRM, signal.default_int_handler), signal.setitimer(signal.ITIMER_REAL, 0.5)
try:
    trollfn.rolling_mad(x, 10**7, min_periods=1)
    sys.exit("it was not interrupted")
except KeyboardInterrupt:
    assert "work" not in [frame.f_code.co_name for frame in sys._current_frames().values()], "a helper is still at work"
assert trollfn.rolling_mad(x[:200_000], 20, min_periods=1).equal(want)
""")


@pytest.mark.slow
def test_every_engine_keeps_checking_whether_it_was_cancelled():
    run_python("-m", "tests.support.cancelling")


@pytest.mark.parametrize("call", ["runs", "recurrence", "sections"])
def test_a_long_launch_runs_off_the_main_thread_with_the_same_results(call, three_threads, monkeypatch):
    x = gappy(70, 5000)
    want = CALLS[call](x)
    monkeypatch.setattr(launching, "LONG", 1)
    assert_matches(CALLS[call](x), want, 0)


@pytest.mark.parametrize("first", [True, False])
def test_helpers_flush_subnormals_exactly_when_their_caller_does(first, three_threads, monkeypatch):
    monkeypatch.setattr(launching, "LONG", 1)  # Helpers then do all the work.
    x = torch.full((64, 4000), 1e-40)
    trollfn.rolling_sum(x, 3)
    try:
        for flushes in (first, not first, first):
            if not torch.set_flush_denormal(flushes):
                pytest.skip("this processor has no such mode")
            bits = trollfn.rolling_sum(x, 3)[:, 2:].numpy().view("int32")
            assert ((bits == 0) == flushes).all()
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [pytest.param(True, marks=pytest.mark.slow), False])
def test_an_onnx_export_leaves_the_calls_of_other_threads_alone(dynamo, tmp_path):
    pytest.importorskip("onnxscript")
    x, results = gappy(3, 50), []

    def calls():
        functions = trollfn.diff, lambda x: trollfn.rolling_std(x, 5), lambda x: trollfn.ewm_mean(x, 0.3)
        results.append(
            torch.stack([each for f in functions for each in (f(x), *gradients(f, [x], torch.ones_like(x)))])
        )

    class Model(torch.nn.Module):
        def forward(self, x):
            assert torch.onnx.is_in_onnx_export()
            thread = threading.Thread(target=calls)
            thread.start()
            thread.join()
            return x + 1

    torch.onnx.export(Model(), (torch.ones(2),), tmp_path / "model.onnx", dynamo=dynamo)
    calls()
    assert len(results) > 1
    assert_matches(results[0], results[-1], 1e-12)
