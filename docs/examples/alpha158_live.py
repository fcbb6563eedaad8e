"""The Alpha158 function, unchanged, from a history to live ticks, through a save and a restart."""

import tempfile
from pathlib import Path

import torch
from alpha158 import alpha158, daily_prices

import trollfn

LIVE_DAYS = 20

prices = daily_prices()  # Two series are best left on the CPU. A GPU would first compile for minutes.
trollfn.testing.assert_streams(alpha158, *(each[:, :100] for each in prices))  # No feature looks ahead.

with tempfile.TemporaryDirectory() as folder:
    file = Path(folder) / "state.pt"
    _, state = trollfn.stream(alpha158, *(each[:, :-LIVE_DAYS] for each in prices))
    torch.save(state, file)
    del state

    # A restart needs the file, and none of the history.
    state, ticks = torch.load(file, weights_only=True), []
    fused = trollfn.fuse(alpha158)  # Its tick is one kernel.
    for day in range(-LIVE_DAYS, 0):
        features, state = trollfn.stream(fused, *(each[:, day, None] for each in prices), state=state)
        ticks.append(features)

for name, researched in alpha158(*prices).items():
    live = torch.cat([features[name] for features in ticks], -1)
    torch.testing.assert_close(live, researched[:, -LIVE_DAYS:], equal_nan=True)
print(f"{len(ticks)} live ticks of {len(features)} features equal the batch's, from the states of {len(state)} calls")
