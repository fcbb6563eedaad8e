"""Every public function documents its parameters and its result, and its examples print what they say."""

import doctest
import inspect
import re

import numpy as np
import pytest
import torch

import trollfn
import trollfn.distributed
import trollfn.numpy as tn

MODULES = (trollfn, tn, trollfn.testing, trollfn.distributed)
EXPORTED = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}
FUNCTIONS = {name: each for name, each in EXPORTED.items() if inspect.isfunction(each)}
FUNCTIONS |= {"trollfn.Statistic": trollfn.Statistic, "trollfn.Moments.of": trollfn.Moments.of}


def entries(documented, title):
    section = inspect.getdoc(documented).partition(f"\n\n{title}:\n")[2].partition("\n\n")[0]
    return re.findall(r"^    (\w+): \S", section, re.MULTILINE)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_parameter_is_documented(name):
    assert entries(FUNCTIONS[name], "Args") == list(inspect.signature(FUNCTIONS[name]).parameters)


def test_every_result_is_documented():
    returning = [name for name, each in FUNCTIONS.items() if inspect.signature(each).return_annotation is not None]
    assert not [name for name in returning if "\n\nReturns:\n" not in inspect.getdoc(FUNCTIONS[name])]


def test_every_field_is_documented():
    for record in (trollfn.Regression, trollfn.Fit, trollfn.Moments):
        assert entries(record, "Attributes") == list(record._fields)
    assert [*trollfn.Fit._fields, *entries(trollfn.FitWithStderr, "Attributes")] == list(trollfn.FitWithStderr._fields)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_examples(name, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    names = {"np": np, "tn": tn, "torch": torch, "trollfn": trollfn}
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(FUNCTIONS[name]), names, name, None, 0)
    assert any(name.rpartition(".")[2] in each.source for each in examples.examples)
    with np.printoptions(precision=4):  # as torch prints
        assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples).failed == 0
