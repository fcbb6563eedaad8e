"""Written by `python -m bench.tune` on an NVIDIA H100 80GB HBM3. "scan" 8 and "recurrence" 5 are from an H200."""

# For each engine: the steps that a thread takes, by the most registers that one step keeps busy.
RUNS = {
    "window": {2: 16, 4: 16, 7: 16, 8: 16, 16: 8},
    "window coefficients": {4: 8, 7: 8, 8: 4},
    "window gradient": {1: 8, 3: 4, 6: 4, 7: 4},
    "window adjoint": {4: 8},
    "scan": {2: 16, 4: 16, 8: 16, 16: 8},
    "fold": {8: 8},
    "recurrence": {2: 16, 3: 16, 4: 16, 7: 16, 10: 8, 14: 8},
    "recurrence gradient": {4: 16, 12: 8},
    "neighbours": {1: 16, 3: 4},
}
# For some kinds of call: the registers that a thread may have, by the size of its state.
REGISTERS: dict[str, dict[int, int | None]] = {
    "several": {10: 168},
    "segments": {3: 168, 5: 168},
    "single": {4: 128},
    "pairs": {8: 168},
    "scan": {4: 96, 8: 96},
    "recurrence": {5: 168, 8: 168, 16: 128},
    "recurrence across": {5: 168},
    "whole": {40: 168},
}
