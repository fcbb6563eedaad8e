"""Random functions give the same answers fused as they do eagerly."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import trollfn
from tests.support.cases import gappy
from trollfn._fusion.pointwise import _FORMULAS

pytestmark = pytest.mark.usefixtures("poisoned")
SHAPE = (3, 37)


def in_place(a, b, layer):
    both = a + b
    both[0] *= 2
    return both.clamp_(max=1)


# Each takes two float tensors that broadcast to SHAPE, and a module, and gives one such tensor.
OPERATIONS = {
    "arithmetic": lambda a, b, layer: 2 * a - b / 3,
    "quotient": lambda a, b, layer: a / (1 + b * b),
    "curve": lambda a, b, layer: a.tanh() + b.abs().log1p(),
    "choice": lambda a, b, layer: torch.where(b > 0.123, a, 0.5),
    "float32": lambda a, b, layer: (a > 0.123).float() * torch.arange(SHAPE[1], device=a.device),
    "integers": lambda a, b, layer: ((a > 0.123).int() + (b < 0.123).long() * 3) / 2,
    "halves": lambda a, b, layer: (a > 0.123).half().float() + b,
    "transposed": lambda a, b, layer: (a.T + 1).T * b,
    "row": lambda a, b, layer: a[:1] - 1,
    "column": lambda a, b, layer: a[:, -1:] * 2,
    "strided": lambda a, b, layer: torch.stack(torch.broadcast_tensors(a, b), -1)[..., 1] + 1,
    "same": lambda a, b, layer: a.view_as(a),
    "unknown": lambda a, b, layer: a.erf() + b.nan_to_num().cumsum(-1).cos(),
    "in place": in_place,
    "module": lambda a, b, layer: layer(a.double().nan_to_num().expand(SHAPE)).relu(),
    "mean": lambda a, b, layer: trollfn.rolling_mean(a, 4, min_periods=2) - a,
    "std": lambda a, b, layer: trollfn.rolling_std(a, 4, min_periods=2),
    "time first": lambda a, b, layer: trollfn.rolling_sum(a, 2, dim=0, min_periods=1),
    "others": lambda a, b, layer: trollfn.ewm_mean(a, 0.3) * trollfn.diff(b, fill_value=0.0),
    "across": lambda a, b, layer: a - trollfn.cross_mean(a),
}
INDEX = st.integers(0, 99)


@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.sampled_from(list(OPERATIONS)), INDEX, INDEX), min_size=3, max_size=9),
    st.lists(INDEX, max_size=3),
)
def test_random_functions(backend, lines, picks):
    layer = torch.nn.Linear(SHAPE[1], SHAPE[1], dtype=torch.float64, device=backend.device)

    def function(x, y):
        values = [x, y]
        for name, *operands in lines:
            values.append(OPERATIONS[name](*[values[-1 - each % len(values)] for each in operands], layer))
        return [values[-1], *[values[each % len(values)] for each in picks]]

    fused = trollfn.fuse(function)
    with torch.no_grad():
        for _ in range(1 if backend.interpreted else 3):  # The third call is replayed.
            inputs = backend.put(gappy(*SHAPE), torch.randn(SHAPE[::-1], dtype=torch.float64).T)
            copies, got, want = [each.clone() for each in inputs], fused(*inputs), function(*inputs)
            torch.testing.assert_close((got, inputs), (want, copies), equal_nan=True, rtol=1e-5, atol=1e-5)
            assert sharing([*inputs, *got]) == sharing([*inputs, *want])
        assert "as it is" not in fused.explain(*inputs)
    if not backend.interpreted:
        learned = [inputs[1].requires_grad_(), layer.weight]
        totals = [sum(each.nansum() for each in fn(*inputs)) + inputs[1].sum() for fn in (fused, function)]
        gradients = [torch.autograd.grad(each, learned, materialize_grads=True) for each in totals]
        torch.testing.assert_close(*gradients, equal_nan=True)


def sharing(tensors):
    addresses = [each.untyped_storage().data_ptr() for each in tensors]
    return [addresses.index(each) for each in addresses]


def every_operation(a, b, n, m):
    p, q = a > b, n >= m
    unary = "neg abs sign floor reciprocal sqrt rsqrt exp expm1 log log1p tanh sigmoid relu isnan nan_to_num"
    return [
        *[getattr(torch, name)(a) for name in unary.split()],
        *[getattr(torch, name)(a, b) for name in ("lt", "le", "eq", "ne", "minimum", "maximum", "logical_xor")],
        *[torch.add(a, b, alpha=2), torch.sub(a, n, alpha=-1), 1 - a, a * m, n / m, a / 3, a**2, a**3, a**-0.5],
        *[a.clamp(-1, 1), a.clamp_min(b), a.clamp_max(0), a.nan_to_num(1, 2, -3), a.masked_fill(q, -math.inf)],
        *[torch.where(p, n, a), torch.where(q, 1, 0), p & q, p | q, p ^ q, ~p, n & m, ~n, p + q, p * 2.5, n + 2**40],
        *[torch.logical_and(a, n), torch.logical_or(p, a), torch.logical_not(a), a.double(), a.bool(), n.float()],
        *[torch.zeros_like(a), torch.ones_like(n, dtype=torch.bool), torch.full_like(a, 7), n.abs(), n.sign(), -n],
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_operation_on_hard_operands(dtype, backend):
    hard = torch.tensor([0, -0.0, 1, -1, 0.5, -2.5, 1e-30, 1e30, -1e30, math.inf, -math.inf, math.nan], dtype=dtype)
    integers = torch.tensor([0, 1, -1, 2, -3, 7, 2**20, -(2**20), 2**40, 5, -5, 9])
    inputs = backend.put(*torch.cartesian_prod(hard, hard).T, *torch.cartesian_prod(integers, integers).T)
    fused = trollfn.fuse(every_operation)
    torch.testing.assert_close(fused(*inputs), every_operation(*inputs), equal_nan=True, atol=1e-37, rtol=1e-5)
    if backend.name != "tensor":
        (line,) = fused.explain(*inputs).splitlines()
        assert set(line.partition("[")[2].partition("]")[0].split(", ")) == {name.strip("_") for name in _FORMULAS}


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x.long() + n // 2 + n % 3,
        lambda x, n: (n > 0.5) & (x > n) & (n.int() == 1.0),
        lambda x, n: x * n[0, 0].double() + torch.tensor(2.0, dtype=torch.float64),
        lambda x, n: 2**x + x**1.5 + x.sin(),
        lambda x, n: (x + 1j).abs() + (n.to(torch.uint8) + 255),
        lambda x, n: (x[:0] + 1, x[0, 0] * 2, x[:1, :1] - 1),
    ],
)
def test_what_a_formula_cannot_hold_runs_as_it_is(function, fast_backend):
    inputs = fast_backend.put(torch.rand(2, 9) * 9, torch.randint(5, (2, 9)))
    fused = trollfn.fuse(function)
    torch.testing.assert_close(fused(*inputs), function(*inputs))
    assert "as it is" not in fused.explain(*inputs)
