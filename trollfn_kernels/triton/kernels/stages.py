"""The recurrence kernel's bodies for traced linear recurrences.

A *stage* is a printed function that computes the next link's coefficients from what is known of a step so far.
"""

import triton
import triton.language as tl

from trollfn_kernels.triton.kernels.recurrence import advance, cuts_among, unless


@triton.jit
def _through(
    known: tl.tuple, carries: tl.tuple, numbers: tl.tuple, STAGES: tl.constexpr, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Runs all stages and links on each step's inputs. Returns each step's results and the new carries."""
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
def _transposed(results: tl.tuple) -> tl.tuple:
    outputs = []
    for index in tl.static_range(len(results[0])):
        outputs = outputs + [[each[index] for each in results]]
    return outputs


@triton.jit
def over_steps(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, numbers: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    given = [[columns[k] for columns in inputs] for k in TILE.steps]
    STAGES: tl.constexpr = SELF.details
    results, carries = _through(given, carries, numbers, STAGES, SELF, TILE)
    return _transposed(results), carries


@triton.jit
def over_parts(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, numbers: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The body that scans the parts' maps. A factor of 0 in the first map marks a cut."""
    cuts = cuts_among([factor == 0 for factor in inputs[0]], TILE)
    return over_steps(inputs, where, [carry[:3] + [cuts] for carry in carries], numbers, SELF, TILE)


@triton.jit
def back_from_marks(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, numbers: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The body for a `RecurrenceGradient`.

    A thread recomputes the first recurrence along its run from the marks, and then runs the second one backwards.
    """
    BOTH: tl.constexpr = SELF.details
    SHARED: tl.constexpr = BOTH.shared
    EDGE: tl.constexpr = len(inputs) - BOTH.cotangents
    positions, length, links = where
    given = []
    for k in tl.static_range(len(positions) - 1, -1, -1):  # The columns come latest first.
        step = [columns[k] for columns in inputs]
        cotangents = [tl.where(positions[k] < length, each, 0) for each in step[EDGE:]]
        results = BOTH.first(step[:EDGE] + cotangents, numbers, links)
        given = [step[:SHARED] + results[: len(results) - len(links)] + cotangents] + given
        links = [unless(carries[0][3][k], each, SELF) for each in results[len(results) - len(links) :]]
    results, carries = _through(given, carries, numbers, BOTH, SELF, TILE)
    return _transposed(results), carries


@triton.jit
def over_runs(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, numbers: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The body of a dry run: one recurrence over the steps, then another that takes each thread's run as one step."""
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
