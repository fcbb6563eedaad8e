"""Written by `python -m bench.tune`."""

# For each engine: the steps that a thread takes, by the most registers that one step keeps busy.
RUNS = {
    "window": {2: 16, 4: 16, 7: 16, 8: 16, 16: 8},
    "window gradient": {1: 16, 3: 16, 6: 8, 7: 8},
    "scan": {2: 16, 4: 16, 8: 16, 16: 8},
    "recurrence": {2: 16, 3: 16, 4: 16, 7: 16, 10: 8, 14: 8},
}
