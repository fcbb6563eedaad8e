"""`scan` under the transforms, and in compiled and exported programs."""

import json

import pytest
import torch

import trollfn
from tests.ops.test_exported import exported
from tests.support.cases import assert_matches, packed
from tests.support.processes import run_python
from tests.support.steps import damped


def inputs_on(backend, length=6):
    x, rate = torch.randn(3, length, dtype=torch.float64), torch.rand(3, 1, dtype=torch.float64)
    return [each.requires_grad_() for each in backend.put(x, rate)]


def with_carry(x, rate):
    def step(carry, x):
        level, count = carry
        return ((rate * level + x).sin(), count + (x > 0)), (level * count, x > level)

    (last, count), (outputs, above) = trollfn.scan(step, (x[..., 0] * 2, 0), x)
    return last * count, outputs * above


def test_every_derivative(fast_backend):
    inputs = inputs_on(fast_backend, 4)
    assert torch.autograd.gradcheck(with_carry, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(with_carry, inputs, check_fwd_over_rev=True)


def test_vmap_grad_and_jvp(fast_backend):
    x, rate = (each.detach() for each in inputs_on(fast_backend, 20))
    torch.testing.assert_close(torch.vmap(with_carry)(x, rate), with_carry(x, rate))
    torch.testing.assert_close(torch.vmap(damped, (None, 0))(x[0], rate[:, 0]), damped(x[0], rate))

    def loss(rate, x):
        return sum(each.sum() for each in with_carry(x, rate))

    want = torch.autograd.grad(loss(rate.requires_grad_(), x), rate)[0]
    for _ in range(3):  # The third call is replayed.
        assert_matches(torch.vmap(torch.func.grad(loss))(rate.detach(), x), want)
    assert_matches(torch.func.jacfwd(loss)(rate.detach(), x), want)


@pytest.mark.parametrize("compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_one_compiled_graph_serves_every_length(compiler, native):
    def function(x, rate, ids):
        return *with_carry(x, rate), damped(x, rate, groups=ids, nan_policy="omit", reverse=True)

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=compiler)
    for length in (9, 40):
        inputs, ids = inputs_on(native, length), native.put(packed(length, mean=3) % 2)
        with torch.compiler.set_stance("default" if length == 9 else "fail_on_recompile"):
            both = compiled(*inputs, ids), function(*inputs, ids)
        torch.testing.assert_close(*[(each, torch.autograd.grad(sum(y.sum() for y in each), inputs)) for each in both])


def test_a_compiled_step_reads_its_closure_again():
    options, x = {}, torch.ones(3)

    def function(x):
        return trollfn.scan(lambda y, x: ({"y": options["rate"] * y["y"] + x}, None), {"y": 0.0}, x)[0]["y"]

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for options["rate"] in (0.5, 2.0, 3.0):
        assert compiled(x) == function(x)


def test_a_step_that_cannot_be_fused_compiles():
    def function(x):
        return trollfn.scan(lambda y, x: ((y + x).erf(), y), 0.0, x)

    x = torch.randn(2, 4)
    with pytest.warns(RuntimeWarning, match="erf"):
        want = function(x)
    torch.testing.assert_close(torch.compile(function, fullgraph=True, backend="eager")(x), want)


@pytest.mark.slow
def test_an_exported_program_loads_without_the_step(tmp_path):
    x, rate = torch.randn(3, 9), torch.rand(3, 1)
    torch.export.save(exported(with_carry, x, rate), tmp_path / "program.pt2")
    torch.save([(x, rate), with_carry(x, rate)], tmp_path / "data.pt")
    code = (
        "import sys, torch, trollfn; inputs, want = torch.load(sys.argv[1] + '/data.pt');"
        "torch.testing.assert_close(torch.export.load(sys.argv[1] + '/program.pt2').module()(*inputs), want)"
    )
    run_python("-c", code, str(tmp_path))


# This text is a stored format: every later version has to read it.
FORMAT_1 = {
    "format": 1,
    "inputs": ["float32"],
    "carried": ["float32"],
    "step": {
        "steps": [
            ["argument", "float32", "inputs", 0],
            ["argument", "float32", "carried", 0],
            ["argument", "float32", "numbers", 0],
            ["mul", "float32", 1, 2],
            ["add", "float32", 3, 0],
        ],
        "results": [1, 4],
    },
}


def run_stored(record, numbers=(0.5,)):
    inputs, starts = [torch.tensor([4.0, 0.0, 1.0])], [torch.zeros(1)]
    return torch.ops.trollfn.scan(inputs, json.dumps(record), False, torch.float32, numbers, [1] * len(numbers), starts)


def test_format_1_is_read_and_is_what_is_written():
    assert [each.tolist() for each in run_stored(FORMAT_1)] == [[0, 4, 2], [2]]
    program = exported(lambda x: trollfn.scan(lambda y, x: (y * 0.5 + x, y), 0.0, x), torch.ones(3))
    (node,) = program.graph.find_nodes(op="call_function", target=torch.ops.trollfn.scan.default)
    assert json.loads(node.args[1]) == FORMAT_1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "it is of format 2"),
        ({"inputs": []}, "header is incomplete"),
        ({"inputs": ["float32", "float32"]}, "takes other arguments"),
        ({"carried": ["float32", "float32", "float32"]}, "another carry"),
        ({"carried": ["bool"]}, "neither a float nor an int64"),
        ({"step": {"steps": [["argument", "float32", "inputs", 1]], "results": [0]}}, "out of range"),
        ({"step": {"steps": [["argument", "float32", "numbers", 1]], "results": [0]}}, "takes other arguments"),
        ({"step": {"steps": [["constant", "int64", 1]], "results": [0]}}, "another carry"),
        ({"step": {"steps": [["erf", "float32"]], "results": [0]}}, "is no operation"),
    ],
)
def test_a_malformed_step_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        run_stored(FORMAT_1 | change)
