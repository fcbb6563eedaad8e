"""A long table's function, unchanged, on a feed of trades. At a restart, a symbol and a feature are added."""

import tempfile
from pathlib import Path

import torch

import trollfn as tf

SECOND = 10**9  # Times are in nanoseconds.


def features(price, size, time, symbol):
    """Each argument is a column of a table that has a row for each trade, of any symbol."""
    returns, last_minute = tf.pct_change(price, groups=symbol), {"window": 60 * SECOND, "times": time, "groups": symbol}
    return {
        "volatility": tf.rolling_std(returns, 20, groups=symbol),
        "flow": tf.ewm_mean(returns.sign() * size, span=10, groups=symbol),
        "vwap": tf.rolling_mean(price, sample_weights=size, **last_minute),
    }


def more_features(price, size, time, symbol):
    return features(price, size, time, symbol) | {"high": tf.expanding_max(price, groups=symbol)}


def live(fn, table, rows, state, **options):
    """Takes the rows one trade at a time. Returns their features as columns."""
    fused, ticks = tf.fuse(fn), []
    for row in rows:
        trade = [column[row : row + 1] for column in table]
        ticks.append(tf.stream(fused, *trade, state=state, inplace=True, **options)[0])
    return {name: torch.cat([tick[name] for tick in ticks]) for name in ticks[0]}


# Simulated trades of three symbols, which a fourth joins at row 1,800.
torch.manual_seed(0)
symbol = torch.cat([torch.randint(3, (1800,)), torch.randint(4, (200,))])
price = 100 * (1 + symbol) + tf.expanding_sum(0.1 * torch.randn(2000, dtype=torch.float64), groups=symbol)
table = price, 1 + torch.rand(2000, dtype=torch.float64), torch.randint(SECOND, (2000,)).cumsum(0), symbol

# The history is one piece. Then the trades come one by one.
_, state = tf.stream(features, *[column[:1600] for column in table], group_count=3, capacity=100)
morning = live(features, table, range(1600, 1800), state, group_count=3, capacity=100)

with tempfile.TemporaryDirectory() as folder:
    torch.save(state, Path(folder) / "state.pt")
    state = torch.load(Path(folder) / "state.pt", weights_only=True)

# An empty piece with strict=False starts the new feature. A larger group_count makes room for the new symbol.
_, state = tf.stream(
    more_features, *[column[:0] for column in table], state=state, group_count=4, capacity=100, strict=False
)
afternoon = live(more_features, table, range(1800, 2000), state, group_count=4, capacity=100)

for name, researched in features(*table).items():
    torch.testing.assert_close(torch.cat([morning[name], afternoon[name]]), researched[1600:], equal_nan=True)
torch.testing.assert_close(afternoon["high"], more_features(*[column[1800:] for column in table])["high"])
print(f"400 live trades equal the table's {len(morning)} features, and the added one starts at the restart")
