"""A good call of each function of `trollfn.numpy`, on series of any kind."""

import inspect

import numpy as np
import torch

import trollfn.numpy as tn
from trollfn._interop.functions import FUNCTIONS

__all__ = ["FUNCTIONS", "arguments_for"]

_OTHERS = {
    "window": 3,
    "alpha": 0.3,
    "a": 0.5,
    "q": 0.4,
    "proportion": 0.1,
    "weights": np.array([1.0, 2.0]),
    "stats": ("mean", "max"),
    "fn": lambda windows: windows.sum(-1),
    "statistic": tn.Statistic(lambda x: x, torch.add, lambda total: total),
    "step": lambda total, x: (total + x, total * x),
    "init": 1.0,
}


def arguments_for(name, series):
    parameters = inspect.signature(FUNCTIONS[name]).parameters
    values = _OTHERS | {"x": series, "y": series * series, "xs": series, "b": series}
    values |= {"x": [series]} if name.endswith("_ols") else {}
    return {key: values[key] for key, each in parameters.items() if each.default is each.empty or key == "alpha"}
