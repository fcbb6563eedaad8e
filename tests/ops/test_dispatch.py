"""A plain call skips torch's dispatcher. Whatever watches the dispatcher must still see the op."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

import trollfn
from tests.support.cases import assert_matches, gappy
from tests.support.processes import run_python
from trollfn._runtime import guards

OP = "trollfn::reduce"


def mean(x):
    return trollfn.rolling_mean(x, 3)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_plain_call_takes_the_shortcut(mode, native):
    with mode():
        assert not guards.may_be_differentiated([native.put(gappy(9))])


def test_the_profiler_sees_the_op():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        mean(gappy(9))
    assert OP in {event.name for event in profile.events()}


def test_a_function_mode_sees_the_op():
    seen = []

    class Watcher(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    with Watcher():
        mean(gappy(9))
    assert torch.ops.trollfn.reduce.default in seen


def test_a_subclass_is_kept():
    class Prices(torch.Tensor):
        pass

    assert type(mean(gappy(9).as_subclass(Prices))) is Prices


def test_a_tracer_sees_the_op():
    graph = make_fx(mean)(gappy(9)).graph
    assert torch.ops.trollfn.reduce.default in {node.target for node in graph.nodes}


def test_a_lazily_negated_view_is_resolved(backend):
    x = backend.put(gappy(9))
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    assert_matches(mean(negated), mean(-x))


def test_a_meta_tensor_gives_only_a_shape():
    result = mean(torch.empty(2, 10**12, device="meta"))
    assert (result.shape, result.is_meta) == ((2, 10**12), True)


def test_a_first_call_on_a_tensor_subclass():
    """Its formulas are traced there, while torch keeps its functions from reaching any subclass."""
    run_python(
        "-c",
        "import torch, trollfn; Mine = type('Mine', (torch.Tensor,), {}); x = torch.arange(4.0).as_subclass(Mine);"
        "assert trollfn.rolling_var(x, 2)[-1] == trollfn.ewm_var(x[:2], 0.5)[-1] == 0.5",
    )
