"""`rolling_apply` in many chunks gives what it gives in one, under every transform, and in bounded memory."""

import sys

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import trollfn
from tests.ops.test_compile import assert_one_graph
from tests.support.cases import arrivals, assert_matches, gappy, packed
from tests.support.processes import run_python

WINDOW = 5


def weighted(x, weights, **options):
    options = {"window": WINDOW, "min_periods": 2, "fill_value": 0.0} | options
    return trollfn.rolling_apply(lambda w: (w.nan_to_num() * weights).sin().sum(-1), x, **options)


def gradients(loss, *inputs, **options):
    leaves = [each.clone().requires_grad_() for each in inputs]
    return torch.autograd.grad(loss(*leaves).square().sum(), leaves, **options)


@pytest.fixture
def assert_same_in_chunks(monkeypatch):
    """In one chunk, `rolling_apply` is plain tensor operations, which makes that the reference."""

    def check(work, tolerance=1e-11):
        want = work()
        with monkeypatch.context() as small:
            small.setattr("trollfn._frontend.apply.apply._CHUNK", 240)
            got = work()
        torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)

    return check


def derivative(function):
    return lambda x, weights: torch.autograd.grad(function(x, weights).sin().sum(), x, create_graph=True)[0]


def batched_cotangents(x, weights):
    leaves = [each.clone().requires_grad_() for each in (x, weights)]
    return torch.autograd.grad(weighted(*leaves), leaves, torch.stack([x, -2 * x]).nan_to_num(), is_grads_batched=True)


def tangent_of_a_pullback(x, weights):
    pullback, ones = torch.func.vjp(weighted, x, weights)[1], torch.ones_like(x)
    return torch.func.jvp(pullback, (ones,), (x.nan_to_num(),))


def in_two_pieces(x, weights):
    first, state = trollfn.stream(lambda x: weighted(x, weights), x[:, :17])
    return torch.cat([first, trollfn.stream(lambda x: weighted(x, weights), x[:, 17:], state=state)[0]], -1)


def with_hooks(x, weights):
    with torch.autograd.graph.save_on_cpu():
        return gradients(weighted, x, weights)


def backward_in_inference_mode(x, weights):
    leaves = [each.clone().requires_grad_() for each in (x, weights)]
    total = loss(*leaves)
    with torch.inference_mode():
        return torch.autograd.grad(total, leaves)


def loss(x, weights):
    return weighted(x, weights).square().sum()


TRANSFORMS = {
    "backward": lambda *both: gradients(weighted, *both),
    "only the captured": lambda x, weights: gradients(lambda weights: weighted(x, weights), weights),
    "a captured result": lambda *both: gradients(lambda x, weights: weighted(x, weights * x.nansum()), *both),
    "second derivative": lambda *both: gradients(derivative(weighted), *both),
    "third derivative": lambda *both: gradients(derivative(derivative(weighted)), *both),
    "batched cotangents": batched_cotangents,
    "grad": torch.func.grad(loss, (0, 1)),
    "grad of grad": torch.func.grad(lambda *both: torch.func.grad(loss)(*both).square().sum(), (0, 1)),
    "vmap": torch.vmap(weighted, (0, None)),
    "vmap of the captured": lambda x, weights: gradients(torch.vmap(weighted, (None, 0)), x, weights[:2]),
    "vmap of grad": torch.vmap(torch.func.grad(loss, (0, 1)), (0, None)),
    "grad of vmap": torch.func.grad(lambda *both: torch.vmap(loss, (0, None))(*both).sum(), (0, 1)),
    "jacrev": torch.func.jacrev(weighted, (0, 1)),
    "jvp": lambda x, weights: torch.func.jvp(weighted, (x, weights), (torch.ones_like(x), weights)),
    "hessian": torch.func.hessian(loss, 1),
    "tangent of a pullback": tangent_of_a_pullback,
    "functionalize": torch.func.functionalize(weighted),
    "checkpoint": lambda *both: gradients(lambda *both: checkpoint(weighted, *both, use_reentrant=False), *both),
    "saved-tensor hooks": with_hooks,
    "backward in inference mode": backward_in_inference_mode,
    "stream": lambda *both: gradients(in_two_pieces, *both),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_transform(name, assert_same_in_chunks):
    x, weights = gappy(2, 40), torch.randn(WINDOW, dtype=torch.float64)
    assert_same_in_chunks(lambda: TRANSFORMS[name](x, weights))


@pytest.mark.slow
def test_compiled(assert_same_in_chunks):
    x, weights = gappy(2, 60), torch.randn(WINDOW, dtype=torch.float64)

    def work():
        torch.compiler.reset()
        return gradients(torch.compile(weighted, fullgraph=True, backend="aot_eager"), x, weights)

    assert_same_in_chunks(work)


@pytest.mark.slow
def test_one_graph_for_all_lengths_with_as_many_chunks(monkeypatch):
    monkeypatch.setattr("trollfn._frontend.apply.apply._CHUNK", 500)
    calls = [(gappy(2, length), torch.randn(WINDOW, dtype=torch.float64)) for length in (120, 130, 141)]
    torch.compiler.reset()
    assert_one_graph(weighted, calls)


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"center": True, "step": 3},
        lambda: {"closed": "left", "window": 1, "min_periods": 0},
        lambda: {"window": 100},
        lambda: {"step": 7, "closed": "both"},
        lambda: {"dim": 0},
        lambda: {"segments": packed(2, 40, mean=9)},
        lambda: {"groups": torch.arange(40) % 3},
        lambda: {"times": arrivals(2, 40), "window": 9},
        lambda: {"times": torch.arange(40), "at": torch.randperm(40)},
        lambda: {"window": torch.randint(2, 8, (2, 40))},
    ],
)
def test_every_kind_of_window(options, assert_same_in_chunks):
    given = options()
    x, scale = gappy(40, 2) if "dim" in given else gappy(2, 40), torch.tensor(0.7, dtype=torch.float64)
    assert_same_in_chunks(
        lambda: (weighted(x, scale, **given), gradients(lambda *both: weighted(*both, **given), x, scale))
    )


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


def changed_in_place(w):
    w[..., 0] = 2
    return w.mul_(3).square().sum(-1)


def partly_without_gradient(w):
    with torch.no_grad():
        scale = w.sum(-1)
    return scale * w[..., 0]


def changed_unseen(w):
    torch.jit.CompilationUnit("def double(w):\n    return w.mul_(2)\n").double(w)
    return w.square().sum(-1)


FUNCTIONS = {
    "several results": lambda w: sum(w.max(-1)) * w.sort(-1).values[..., 1],
    "reads values": lambda w: w.square().sum(-1) if w.sum().item() < 1e9 else w[..., 0],
    "in place": changed_in_place,
    "in place, in TorchScript": changed_unseen,
    "detaches": lambda w: (w * w.detach()).sum(-1),
    "no_grad": partly_without_gradient,
    "autograd.Function": lambda w: Reversed.apply(w).square().sum(-1),
    "NumPy": lambda w: torch.from_numpy(w.detach().numpy().max(-1)) * w[..., 0],
    "vmap": lambda w: torch.vmap(lambda each: each.square().sum(-1))(w),
    "trollfn": lambda w: trollfn.ewm_std(w, 0.5)[..., -1],
    "compiled": lambda w: torch.compile(changed_in_place, fullgraph=True, backend="eager")(w.clone()),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_kind_of_function(name, assert_same_in_chunks):
    x = gappy(2, 40, missing=0)
    assert_same_in_chunks(
        lambda: gradients(lambda x: trollfn.rolling_apply(FUNCTIONS[name], x, WINDOW, fill_value=0.0), x)
    )


@pytest.mark.parametrize("name", ["several results", "in place", "trollfn"])
def test_second_derivatives_of_other_functions(name, assert_same_in_chunks):
    def applied(x, unused):
        return trollfn.rolling_apply(FUNCTIONS[name], x, WINDOW, fill_value=0.0)

    x = gappy(2, 40, missing=0)
    assert_same_in_chunks(lambda: gradients(lambda x: derivative(applied)(x, None), x), 1e-9)


def test_two_series_and_results_with_and_without_a_gradient(assert_same_in_chunks):
    def loss(x, y):
        found = trollfn.rolling_apply(
            lambda a, b: {"dot": (a * b).sum(-1), "at": a.argmax(-1), "b": b[..., 0]}, (x, y), 3
        )
        return (found["dot"] * found["at"]).nan_to_num()

    x, y = gappy(2, 2, 40, missing=0)
    assert_same_in_chunks(lambda: gradients(lambda x, y: loss(x, y)[:, 2:], x, y[0]))


def test_what_changes_after_the_call_does_not_change_its_gradient(assert_same_in_chunks):
    class Model(torch.nn.Linear):
        def forward(self, x):
            total = 0
            for power in (1, 2):  # Both functions share this variable, which is 2 by the backward pass.
                total += trollfn.rolling_apply(lambda w: w**power @ self.weight[0], x, WINDOW, fill_value=0.0)  # noqa: B023
            return total

    model, x, weights = Model(WINDOW, 1), gappy(2, 40, missing=0), gappy(1, WINDOW, missing=0)
    assert_same_in_chunks(
        lambda: gradients(lambda x, weights: torch.func.functional_call(model, {"weight": weights}, x), x, weights)
    )


def test_the_backward_pass_keeps_the_autocast_of_the_call(assert_same_in_chunks):
    x, weights = torch.randn(2, 40), torch.randn(WINDOW, 3)

    def autocast(x):
        with torch.autocast("cpu", torch.bfloat16):
            return trollfn.rolling_apply(lambda w: (w @ weights).square().sum(-1), x, WINDOW, fill_value=0.0)

    assert_same_in_chunks(lambda: gradients(autocast, x), 1e-5)


def seeded_noise(shape):
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        return torch.rand(shape)


@pytest.mark.parametrize("source", ["default", "generator", "seeded", "counter"])
def test_a_gradient_has_the_random_numbers_and_state_of_its_result(source, monkeypatch):
    monkeypatch.setattr("trollfn._frontend.apply.apply._CHUNK", 240)
    x, generator, counter = (1 + torch.rand(2, 40)).requires_grad_(), torch.Generator(), torch.zeros(())
    noise = {
        "default": torch.rand,
        "generator": lambda shape: torch.rand(shape, generator=generator),
        "seeded": seeded_noise,
        "counter": lambda shape: counter.add_(1).clone(),
    }[source]
    result = trollfn.rolling_apply(lambda w: w[..., -1] * noise(w.shape[:-1]), x, WINDOW, min_periods=1)
    assert_matches(torch.autograd.grad(result.sum(), x)[0], (result / x).detach(), 1e-6)


def test_each_chunk_may_take_its_own_branch(monkeypatch):
    monkeypatch.setattr("trollfn._frontend.apply.apply._CHUNK", 240)
    x, scales = torch.arange(1.0, 61).requires_grad_(), [torch.tensor(each, requires_grad=True) for each in (2.0, 3.0)]

    def fn(w):
        if w[-1, -1] > 48:
            return Reversed.apply(-w[..., -1])
        return w[..., -1] * scales[bool(w[-1, -1] > 24)] * (5 if w[-1, -1] <= 12 else 1)

    result = trollfn.rolling_apply(fn, x, WINDOW, min_periods=1)
    by_x, *by_scales = torch.autograd.grad(result.sum(), [x, *scales])
    assert by_x.tolist() == [10] * 12 + [2] * 12 + [3] * 24 + [1] * 12
    assert by_scales == [5 * x[:12].sum() + x[12:24].sum(), x[24:48].sum()]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux counts it")
@pytest.mark.parametrize(
    "work", ["loss(x, weights)", "loss(x, weights.requires_grad_()).backward()", "torch.func.grad(loss)(x, weights)"]
)
def test_memory_does_not_grow_with_the_windows(work):
    """All the windows together take 600 MB."""
    code = f"""
import torch, trollfn
def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
def loss(x, weights): return trollfn.rolling_apply(lambda w: (w * w) @ weights, x, 500, fill_value=0.0).sum()
torch.set_num_threads(1)
for length in (3000, 300_000):
    x, weights, before = torch.randn(length), torch.randn(500), peak()
    {work}
print(peak() - before)
"""
    assert int(run_python("-c", code)) < 150
