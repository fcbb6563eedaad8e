"""Time 100 generated factor formulas. On a CPU, beside KunQuant. Their values are first compared with pandas'."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

import trollfn
from bench import market
from bench.formulas import TROLLFN, Formula, evaluate, generate
from bench.formulas_pandas import PANDAS
from bench.measure import side_by_side
from bench.setting import add_device, setting

SERIES = {"cuda": 5000, "cpu": 256}
DAYS, FORMULAS = 2500, 100
CHECKED = (64, 500)  # series and days


def _frame(x: Tensor) -> pd.DataFrame:
    return pd.DataFrame(x.cpu().numpy().T)


def _agreement(got: Tensor, want: Tensor, tolerance: float) -> float:
    """The share of values that agree, relative to their own size or the typical one."""
    want = want.to(got.device)
    typical = float(want[want.isfinite()].abs().median().nan_to_num(0))
    return float(torch.isclose(got, want, tolerance, tolerance * typical, equal_nan=True).double().mean())


def _beside_pandas(got: Tensor, want: pd.DataFrame) -> float:
    return _agreement(got, torch.tensor(want.to_numpy().T), 1e-6)


def agreement_with_pandas(formulas: Sequence[Formula], prices: Mapping[str, Tensor]) -> list[float]:
    """Returns the share of each formula's values that equal pandas'. It raises if any single operator's differ.

    A whole formula may differ where it ranks values that are equal but for rounding.
    """

    def checked(name: str) -> object:
        def operator(*operands: Tensor | int) -> Tensor:
            got = TROLLFN[name](*operands)
            want = PANDAS[name](*[_frame(each) if isinstance(each, Tensor) else each for each in operands])
            if (share := _beside_pandas(got, want)) < 0.999:  # pandas' running sums lose digits in a few windows.
                raise AssertionError(f"only {share:.4%} of the values of {name} equal pandas'")
            return got

        return operator

    frames, operators = {name: _frame(each) for name, each in prices.items()}, {name: checked(name) for name in TROLLFN}
    return [_beside_pandas(evaluate(each, prices, operators), evaluate(each, frames, PANDAS)) for each in formulas]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.search", description=__doc__)
    add_device(parser)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    device, formulas = options.device, generate(FORMULAS)
    small = {name: each.double() for name, each in market.prices(*CHECKED, device).items()}
    shares, prices = {"pandas": agreement_with_pandas(formulas, small)}, market.prices(SERIES[device], DAYS, device)
    calls = {"trollfn": lambda: [evaluate(each, prices) for each in formulas]}
    calls["trollfn, fused"] = trollfn.fuse(calls["trollfn"])
    shares["trollfn, fused"] = [
        _agreement(a, b, 1e-2) for a, b in zip(calls["trollfn, fused"](), calls["trollfn"](), strict=True)
    ]
    if device == "cpu":
        from bench.formulas_kunquant import together

        calls["KunQuant"] = together(formulas, prices)
        blocks = calls["KunQuant"]()
        theirs = [torch.tensor(blocks[f"formula{index}"]).mT.flatten(0, 1) for index in range(FORMULAS)]
        shares["KunQuant"] = [_agreement(*pair, 1e-2) for pair in zip(calls["trollfn"](), theirs, strict=True)]
    report = setting(device, []) | {"series": SERIES[device], "days": DAYS, "formulas": FORMULAS}
    report["values that agree"] = {name: sum(each) / FORMULAS for name, each in shares.items()}
    report["formulas that agree throughout"] = {name: each.count(1) for name, each in shares.items()}
    report["seconds"] = side_by_side(calls, device)
    print(text := json.dumps(report, indent=1))
    if options.save:
        options.save.write_text(text + "\n")


if __name__ == "__main__":
    main()
