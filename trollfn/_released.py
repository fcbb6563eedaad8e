"""Keeps what users pickled or exported with earlier releases loading.

A pickle names a class by its module. Those releases wrote private modules, so this one stands in for all of them.
"""

import sys

import torch

import trollfn._ops.released  # noqa: F401  (it registers the old ops)
from trollfn._frontend.custom import Statistic  # noqa: F401
from trollfn._frontend.results import Fit, FitWithStderr, Regression
from trollfn._ir.custom.tracing import Functions, Layout, Traced  # noqa: F401  (a pickled `Statistic` holds these)
from trollfn._stats.moments.power_sums import Moments

_OLD_MODULES: dict[str, list[type]] = {
    "_api.fits": [Fit, FitWithStderr],
    "_api.frames": [Regression],
    "_api.own": [],
    "_statistics": [],
    "_statistics.powers": [Moments],
    "_tensor": [],
    "_tensor.moments": [Moments],
    "_trace": [],
    "_trace.own": [],
}

for _module, _records in _OLD_MODULES.items():
    sys.modules[f"trollfn.{_module}"] = sys.modules[__name__]
    # With `weights_only`, torch.load takes only the classes that it has been told of, by their stored paths.
    torch.serialization.add_safe_globals([(each, f"trollfn.{_module}.{each.__name__}") for each in _records])
