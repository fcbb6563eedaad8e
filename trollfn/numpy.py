"""The functions for arrays, Series, frames and DataArrays, with `axis` for `dim`. `numpy.pyi` has their types."""

from trollfn import Fit, FitWithStderr, Regression, Statistic
from trollfn._interop.functions import FUNCTIONS
from trollfn._interop.streams import reindex_state, stream

globals().update(FUNCTIONS)
__all__ = ["Fit", "FitWithStderr", "Regression", "Statistic", "reindex_state", "stream"]
__all__.extend(list(FUNCTIONS))
