"""The bodies of printed chains. A *stage* turns what is known of a step so far into the next link's terms."""

import triton
import triton.language as tl

from trollfn_kernels.triton.engines.recurrence import advance


@triton.jit
def _through(
    known: tl.tuple, carries: tl.tuple, numbers: tl.tuple, STAGES: tl.constexpr, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """From each step's inputs: each step's results, and the new carries."""
    advanced = []
    for link in tl.static_range(len(STAGES.tallies)):
        staged = [STAGES.functions[link](each, numbers) for each in known]
        a, rest, b = [each[0] for each in staged], [each[1] for each in staged], [each[2] for each in staged]
        if STAGES.tallies[link]:
            before, after, carry = advance(None, None, b, carries[link], SELF, TILE)
        else:
            before, after, carry = advance(a, rest, b, carries[link], SELF, TILE)
        known = [[before[k], after[k]] + staged[k][3:] for k in TILE.steps]
        advanced = advanced + [carry]
    return [STAGES.functions[len(STAGES.tallies)](each, numbers) for each in known], advanced


@triton.jit
def over_steps(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, numbers: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    given = [[columns[k] for columns in inputs] for k in TILE.steps]
    STAGES: tl.constexpr = SELF.details
    results, carries = _through(given, carries, numbers, STAGES, SELF, TILE)
    outputs = []
    for index in tl.static_range(len(results[0])):
        outputs = outputs + [[each[index] for each in results]]
    return outputs, carries


@triton.jit
def over_runs(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, numbers: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """For a dry run: one chain over the steps, and then another that takes each thread's run as one step."""
    STEPS: tl.constexpr = SELF.details.steps
    RUNS: tl.constexpr = SELF.details.runs
    OF_RUNS: tl.constexpr = TILE.of_runs
    given = [[columns[k] for columns in inputs] for k in TILE.steps]
    results, early = _through(given, carries, numbers, STEPS, SELF, TILE)
    joined = []
    for k in tl.static_range(len(results)):
        joined = joined + results[k]
    whole = SELF.details.fold(len(results))(joined)
    _, late = _through([whole], carries[len(early) :], numbers, RUNS, SELF, OF_RUNS)
    return [], early + late
