"""Evaluates `shift`, `diff` and `pct_change`."""

import torch
from torch import Tensor

from trollfn._frontend import checks, integers
from trollfn._frontend.call import Call
from trollfn._frontend.groups import segments_or_groups
from trollfn._frontend.series import prepare
from trollfn._ir.options import Lag, as_two_floats
from trollfn._ops.shift import shift_op


def lag(call: Call) -> Tensor:
    name, kind, x, options = call.function.name, call.function.statistic, call.series["x"], call.options
    kind = "clamp" if checks.choice(name, "mode", options.get("mode", "fill"), ("fill", "clamp")) == "clamp" else kind
    periods = checks.integer(name, "periods", options["periods"])
    segments = segments_or_groups(name, options["segments"], options["groups"])
    series = prepare(name, call.series, options["dim"], segments=segments, dtype=options["dtype"])
    values, shift = series.x, Lag(periods, series.x.dtype, segments=series.segments)
    if not series.dtype.is_floating_point:
        fill = integers.fill(name, options["fill_value"], series.dtype, kind != "clamp" and periods != 0)
        shift = shift._replace(dtype=torch.int64, **as_two_floats(fill))
    else:
        shift = shift._replace(fill_value=checks.fill(name, options["fill_value"], series.dtype))
        if (
            not x.is_floating_point() and kind in integers.LAG_DIFFERENCES
        ):  # They are subtracted before they are rounded.
            values, shift = (
                series.aligned(integers.widened(x)).expand(series.x.shape),
                shift._replace(dtype=series.dtype),
            )
    return series.restored(shift_op([values], [kind], shift)[0])
