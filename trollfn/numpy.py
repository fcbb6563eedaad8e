"""The functions for arrays, Series, frames and DataArrays, with `axis` for `dim`. `numpy.pyi` has their types."""

from trollfn import Fit, FitWithStderr, Regression, Statistic
from trollfn._interop.functions import FUNCTIONS, stream

globals().update(FUNCTIONS)
__all__ = ["Fit", "FitWithStderr", "Regression", "Statistic", "stream"]
__all__.extend(list(FUNCTIONS))
