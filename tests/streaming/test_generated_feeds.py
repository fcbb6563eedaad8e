"""Generated formulas equal one batch call, whatever happens to their stream on the way."""

import itertools
import random

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import trollfn
from bench import formulas, market
from tests.streaming.test_feeds import assert_same
from tests.streaming.test_fused_ticks import saved_and_loaded

SYMBOLS = 5
EVENTS = st.lists(
    st.tuples(st.sampled_from([0, 1, 4, 11]), st.sampled_from(["", "restart", "reorder", "universe"])),
    min_size=2,
    max_size=5,
)
TICKS = 3  # after each event's own piece
# These turn a difference in rounding into a jump, unless they take the prices themselves.
JUMPY = ("rank", "sign", "corr", "div", "zscore", "std")


def is_smooth(formula):
    takes_prices = not any(each.operands for each in formula.operands)
    return (takes_prices or not formula.name.endswith(JUMPY)) and all(map(is_smooth, formula.operands))


def drawn(seed, across):
    suitable = [each for each in formulas.generate(60, seed, range(2, 4)) if across or "cross" not in str(each)]
    return [each for each in suitable if is_smooth(each) and "60" not in str(each)][:4]


def function_of(order):
    def fn(prices, ids=None):
        def with_groups(name, operator):
            is_rolling = name in formulas._KINDS["rolling"][1]
            return (lambda *operands: operator(*operands, groups=ids)) if is_rolling else operator

        operators = {name: with_groups(name, each) for name, each in formulas.TROLLFN.items()}
        return {str(each): formulas.evaluate(each, prices, operators) for each in order}

    return fn


class Live:
    """A stream that restarts, and whose lines are reordered, as the events say."""

    def __init__(self, seed, across, fuses, inplace):
        self.draws, self.chosen, self.state = random.Random(seed), drawn(seed, across), None
        self.wrap, self.inplace = trollfn.fuse if fuses else lambda fn: fn, inplace
        self.fn = self.wrap(function_of(self.chosen))

    def pieces(self, events, change_universe):
        start = 0
        for size, event in events:
            for each in (size, *[1] * TICKS):
                yield slice(start, start + each)
                start += each
            if event == "restart":
                self.state = saved_and_loaded(self.state)
            elif event == "reorder":
                self.fn = self.wrap(function_of(self.draws.sample(self.chosen, len(self.chosen))))
            elif event == "universe" and self.state:
                self.state = trollfn.reindex_state(self.state, change_universe(start))

    def take(self, *chunks, **options):
        result, self.state = trollfn.stream(self.fn, *chunks, state=self.state, inplace=self.inplace, **options)
        return result


def length_of(events):
    return sum(size + TICKS for size, _ in events)


@settings(max_examples=8)
@given(seed=st.integers(0, 999), events=EVENTS, fuses=st.booleans(), inplace=st.booleans())
def test_a_panel_whose_universe_changes(compiled_cpu, seed, events, fuses, inplace):
    live = Live(seed, all(event != "universe" for _, event in events), fuses, inplace)
    prices = {name: each.double() for name, each in market.prices(SYMBOLS + 10, length_of(events), "cpu").items()}
    listed, starts, unlisted = list(range(SYMBOLS)), {}, itertools.count(SYMBOLS)

    def change_universe(start):
        index = [*live.draws.sample(range(len(listed)), len(listed) - 1), *[-1] * live.draws.randint(1, 2)]
        live.draws.shuffle(index)
        listed[:] = [next(unlisted) if at < 0 else listed[at] for at in index]
        starts.update({each: start for each, at in zip(listed, index, strict=True) if at < 0})
        return index

    for piece in live.pieces(events, change_universe):
        got = live.take({name: each[listed, piece] for name, each in prices.items()})
        for start in {starts.get(each, 0) for each in listed}:
            rows = [at for at, each in enumerate(listed) if starts.get(each, 0) == start]
            want = function_of(live.chosen)({name: each[listed, start : piece.stop] for name, each in prices.items()})
            want = {name: each[rows, piece.start - start :] for name, each in want.items()}
            assert_same({name: each[rows] for name, each in got.items()}, want, 1e-6)


@settings(max_examples=8)
@given(seed=st.integers(0, 999), events=EVENTS, fuses=st.booleans(), inplace=st.booleans())
def test_a_feed_of_interleaved_symbols(compiled_cpu, seed, events, fuses, inplace):
    live, length = Live(seed, False, fuses, inplace), length_of(events)
    prices = {name: each[0].double() for name, each in market.prices(1, length, "cpu").items()}
    listed, symbols, unlisted, results = [0, 1], [], itertools.count(2), []

    def change_universe(start):
        index = [live.draws.randrange(len(listed)), -1]
        live.draws.shuffle(index)
        listed[:] = [next(unlisted) if at < 0 else listed[at] for at in index]
        return index

    for piece in live.pieces(events, change_universe):
        ids = [live.draws.randrange(2) for _ in range(length)[piece]]
        symbols += [listed[each] for each in ids]
        chunk = {name: each[piece] for name, each in prices.items()}
        results.append(live.take(chunk, torch.tensor(ids, dtype=torch.int64), group_count=2))
    want = function_of(live.chosen)(prices, torch.tensor(symbols))
    assert_same({name: torch.cat([each[name] for each in results]) for name in want}, want, 1e-6)
