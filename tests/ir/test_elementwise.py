"""A user's statistic has to be elementwise, and reads its closure in the same way whether or not it is fused."""

import copy
import types
import warnings

import numpy as np
import pytest
import torch
from torch.nn import functional

import trollfn
from tests.support.cases import assert_matches, gappy, gradients
from trollfn._ir.custom.elementwise import KNOWN_BY_NAME
from trollfn.testing import assert_lawful

pytestmark = pytest.mark.filterwarnings("ignore:.*runs on tensor operations")


def same(x):
    return x


def in_part(part, function):
    """The sum of a window, with `function` applied in one of the three parts."""
    parts = {"lift": same, "merge": torch.add, "finish": same}
    return trollfn.Statistic(**{**parts, part: (lambda old, new: function(old) + new) if part == "merge" else function})


def assigning_to_the_first(x):
    x = x.clone()
    x[..., 0] = 0
    return x


MIXING = [
    ("mean", lambda x: x - x.mean()),
    ("mean", lambda x: x - x.mean(0, keepdim=True)),
    ("mean", lambda x: x - x.mean().item()),
    ("mean", lambda x: torch.where(x > 1e30, x.erf().mean(), x)),  # No ordinary value takes this branch.
    ("std", lambda x: x / torch.std(x, -1, keepdim=True)),
    ("max", lambda x: x / x.max()),
    ("any", lambda x: x * (x > 1e30).any()),
    ("cumsum", lambda x: x.cumsum(-1)),
    ("cumsum", lambda x: (x > 1e30).cumsum(0)),
    ("cumsum", lambda x: x.cumsum(2)),
    ("cumsum_", lambda x: x.clone().cumsum_(-1)),
    ("cumsum", lambda x: torch.stack([x, x]).cumsum(-1).amax(0)),
    ("cummax", lambda x: (x > 0).cummax(-1).values),
    ("roll", lambda x: x.roll(1, -1)),
    ("flip", lambda x: torch.flip(x, [-1])),
    ("softmax", lambda x: functional.softmax(x, -1)),
    ("sort", lambda x: x.sort().values),
    ("argsort", lambda x: x.argsort()),
    ("tril", lambda x: x.tril()),
    ("T", lambda x: x.T),
    ("matmul", lambda x: x @ torch.eye(9, dtype=x.dtype)),
    ("layer_norm", lambda x: functional.layer_norm(x, x.shape)),
    ("rand_like", lambda x: x + torch.rand_like(x)),
    ("rand", lambda x: x + torch.rand(x.shape)),
    ("indexing", lambda x: x - x[..., :1]),
    ("indexing", lambda x: x - x[0]),
    ("assignment by index", assigning_to_the_first),
    ("a size.*shape", lambda x: x / x.shape[-1]),
    ("a size.*numel", lambda x: x / x.numel()),
    ("a size.*len", lambda x: x / len(x)),
    ("code outside torch", lambda x: torch.from_numpy(np.cumsum(x.numpy(), -1))),
]


@pytest.mark.parametrize("part", ["lift", "merge", "finish"])
@pytest.mark.parametrize(("name", "function"), MIXING)
def test_an_operation_across_positions_is_named(part, name, function):
    with pytest.raises(ValueError, match=f"^rolling_statistic: the statistic's {part} uses {name}"):
        trollfn.rolling_statistic(in_part(part, function), gappy(9, 9), 2)


def test_every_way_in_refuses_it(backend):
    statistic, x = in_part("lift", lambda x: x - x.mean()), backend.put(gappy(9))
    for call in (
        lambda: trollfn.expanding_statistic(statistic, x[:1]),
        lambda: trollfn.stream(trollfn.expanding_statistic, statistic, x),
        lambda: trollfn.stream(trollfn.rolling_statistic, statistic, x, window=3),
        lambda: assert_lawful(statistic, x),
    ):
        with pytest.raises(ValueError, match="lift uses mean, which is not elementwise"):
            call()


@pytest.mark.slow
def test_a_statistic_made_in_a_compiled_function_is_checked_too():
    def total(x, function):
        return trollfn.expanding_statistic(in_part("lift", function), x)

    x = gappy(9)
    torch._dynamo.reset()
    got = torch.compile(total, fullgraph=True, backend="eager")(x, lambda x: x.erf())
    assert_matches(got, trollfn.expanding_sum(x.erf()))
    with pytest.raises(ValueError, match=r"uses? mean"):
        torch.compile(total, backend="eager")(x, lambda x: x - x.mean())


def test_the_names_that_are_trusted_without_a_check_pass_it():
    for name in KNOWN_BY_NAME - {"<<", ">>", "pow of integers", "div with rounding_mode='trunc'"}:
        plain = name.removeprefix("special_").replace("log_sigmoid", "logsigmoid")
        function = getattr(
            torch.special if "special_" in name else torch if hasattr(torch, name) else functional, plain
        )
        count = 3 if name in ("addcdiv", "addcmul", "lerp") else 1
        takes_integers = name in ("gcd", "lcm") or "bitwise" in name

        def lift(x, function=function, count=count, takes_integers=takes_integers):
            x = x.long() if takes_integers else x
            return function(*[x] * (2 if function.__name__.removeprefix("special_") in OF_TWO else count))

        assert trollfn.expanding_statistic(in_part("lift", lift), torch.ones(3)).shape == (3,)


OF_TWO = {"arctan2", "atan2", "bitwise_left_shift", "bitwise_right_shift", "copysign", "float_power", "fmax", "fmin"}
OF_TWO |= {
    "fmod",
    "gcd",
    "heaviside",
    "hypot",
    "isclose",
    "lcm",
    "ldexp",
    "logaddexp2",
    "nextafter",
    "xlogy",
    "xlog1py",
}


def masked(x):
    x = x.clone()
    x[x < 0] = 0.25
    return x


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad


EDGES, TABLE = torch.tensor([-1, 0, 0.5], dtype=torch.float64), torch.tensor([2, 3, 5, 7], dtype=torch.float64)
RATES = torch.tensor([[0.5], [2], [3]], dtype=torch.float64)
NETWORK = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.GELU(), torch.nn.Linear(4, 1)).double()
ELEMENTWISE = {
    "a method": lambda x: x.erf(),
    "a special function": lambda x: torch.special.ndtr(2 - x),
    "options": lambda x: functional.softplus(x, beta=2).round(decimals=1) + x,
    "two results": lambda x: torch.frexp(x).exponent * x,
    "integers": lambda x: (x.abs().long() << 2).fmod(3) ** 2 + x,
    "in place": lambda x: x.clone().mul_(3).clamp_(min=-1),
    "a mask": masked,
    "a narrow dtype": lambda x: x.half().to(x.dtype),
    "its shape and device": lambda x: x * torch.full(x.shape, 3.0, device=x.device) + x.new_tensor(2.0),
    "a stack": lambda x: torch.stack([x, -x, x * x]).logsumexp(0),
    "a last axis": lambda x: (x[..., None] - EDGES).softmax(-1)[..., 0],
    "a flat view": lambda x: x.reshape(-1).erf().reshape(x.shape),
    "a table": lambda x: TABLE[torch.bucketize(x.contiguous(), EDGES)] * x,
    "a tensor for each series": lambda x: torch.atan2(x, RATES),
    "a network": lambda x: NETWORK(x.unsqueeze(-1)).squeeze(-1),
    "a gradient of its own": StraightThrough.apply,
    "numpy": lambda x: x + torch.from_numpy(np.cbrt(x.detach().numpy())),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_operation_is_right_with_one_warning(name):
    function, x = ELEMENTWISE[name], gappy(3, 20, missing=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        statistic = in_part("lift", function)
        calls = lambda x: trollfn.rolling_statistic(statistic, x, 4), lambda x: trollfn.rolling_sum(function(x), 4)
        assert_matches(*[call(x) for call in calls])
        assert_matches(*[gradients(call, [x], torch.ones_like(x))[0] for call in calls])
    assert [each.category for each in caught] == [RuntimeWarning]


def test_making_a_statistic_leaves_the_random_numbers_alone():
    before = torch.get_rng_state()
    in_part("lift", torch.erf)
    assert torch.equal(torch.get_rng_state(), before)


EITHER = pytest.mark.parametrize("curve", [torch.tanh, torch.erf], ids=["fused", "unfused"])


@EITHER
@pytest.mark.parametrize("weight", [1.0, torch.tensor(1.0)], ids=["numbers", "with a tensor"])
def test_numbers_are_read_once(curve, weight, fast_backend):
    scale, held = 2.0, types.SimpleNamespace(power=2, options={"shift": 3})
    statistic = trollfn.Statistic(
        lambda x: curve(x * scale) ** held.power * weight, torch.add, lambda total: total + held.options["shift"]
    )
    scale, held.power, held.options["shift"] = 5.0, 3, 4
    x = fast_backend.put(gappy(9))
    want = trollfn.expanding_sum(curve(x * 2) ** 2) + 3
    assert_matches(trollfn.expanding_statistic(statistic, x), want)
    assert_matches(trollfn.expanding_statistic(copy.deepcopy(statistic), x), want)
    first, state = trollfn.stream(trollfn.expanding_statistic, statistic, x[:4])
    assert_matches(
        torch.cat([first, trollfn.stream(trollfn.expanding_statistic, statistic, x[4:], state=state)[0]]), want
    )


@EITHER
def test_numbers_are_read_once_under_compile(curve):
    torch._dynamo.reset()
    scale = 2.0
    statistic, x = in_part("lift", lambda x: curve(x * scale)), gappy(9)
    scale = 5.0
    compiled = torch.compile(lambda x: trollfn.expanding_statistic(statistic, x), fullgraph=True, backend="eager")
    assert_matches(compiled(x), trollfn.expanding_sum(curve(x * 2)))


@EITHER
def test_tensors_are_read_at_every_call(curve):
    rate, x = torch.zeros(2, 1, dtype=torch.float64), gappy(2, 9, missing=0)
    statistic = in_part("lift", lambda x: curve(x * rate.exp()) + rate)
    for _ in range(2):
        rate = torch.rand(2, 1, dtype=torch.float64, requires_grad=True)
        got, want = trollfn.expanding_statistic(statistic, x), (curve(x * rate.exp()) + rate).cumsum(-1)
        assert_matches(got, want)
        assert_matches(*torch.autograd.grad(got.sum(), rate), *torch.autograd.grad(want.sum(), rate))


@EITHER
def test_a_closure_that_drops_its_tensor_is_refused(curve):
    weight = torch.tensor(2.0)
    statistic = in_part("lift", lambda x: curve(x) * weight)
    weight = 3.0
    with pytest.raises(ValueError, match=r"same captured tensors.*Make a new Statistic"):
        trollfn.expanding_statistic(statistic, gappy(9))


def test_integer_constants_compile_nothing_new(compiled_cpu, monkeypatch):
    from trollfn_kernels.llvm.runtime import machine

    def total(modulus):
        cap = 5 + modulus % 3
        capped = trollfn.Statistic(lambda x: (9 - x).long().clamp(max=cap), torch.minimum, same, empty=cap)
        assert_matches(trollfn.expanding_statistic(capped, x), (9 - x).clamp(max=cap))
        statistic = in_part("lift", lambda x: (x.long() + modulus) % 1000 + x.int() * (modulus % 7))
        assert_matches(
            trollfn.expanding_statistic(statistic, x), ((x + modulus % 1000) % 1000 + x * (modulus % 7)).cumsum(0)
        )

    x = torch.arange(9.0)
    total(2)
    monkeypatch.setattr(machine, "compiled", lambda *arguments: pytest.fail("another kernel was compiled"))
    for modulus in (0, 1, -1, 12345, 2**53 + 1, -(2**62)):
        total(modulus)
