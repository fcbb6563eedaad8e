"""The operators of `bench.formulas` in KunQuant."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from KunQuant import Op, ops
from torch import Tensor

from bench.formulas import Formula, Operators, evaluate
from bench.kunquant import compiled


class Demean(ops.GenericCrossSectionalOp):
    """KunQuant has no mean across series, and takes C++ for such operators."""

    SCALE = "T scale = 1;"

    def __init__(self, x: Op.OpBase) -> None:
        super().__init__([x], None)

    def generate_head(self) -> str:
        return ""

    def generate_body(self) -> str:
        return f"""
        T count = 0, mean = 0, squares = 0;
        for (size_t i = 0; i < num_stocks; i++) if (std::isfinite(input_0[i])) count += 1, mean += input_0[i];
        mean /= count;
        {self.SCALE}
        for (size_t i = 0; i < num_stocks; i++) output_0[i] = (input_0[i] - mean) * scale;
        """


class ZScore(Demean):
    SCALE = """
        for (size_t i = 0; i < num_stocks; i++)
            if (std::isfinite(input_0[i])) squares += (input_0[i] - mean) * (input_0[i] - mean);
        T scale = 1 / std::sqrt(squares / (count - 1));
    """


KUNQUANT: Operators = {
    **{name: getattr(ops, name.title()) for name in ("add", "sub", "mul", "div", "abs", "sign")},
    "neg": lambda x: ops.MulConst(x, -1),
    "log": lambda x: ops.Log(ops.AddConst(ops.Abs(x), 1)),
    **{name: getattr(ops, f"Windowed{name.title()}") for name in ("sum", "min", "max")},
    "mean": ops.WindowedAvg,
    "std": ops.WindowedStddev,
    "rank": ops.TsRank,
    "corr": lambda x, y, window: ops.WindowedCorrelation(x, window, y),
    "shift": ops.BackRef,
    "diff": lambda x, window: ops.Sub(x, ops.BackRef(x, window)),
    "decay": ops.DecayLinear,
    "cross_rank": Op.Rank,
    "cross_zscore": ZScore,
    "cross_demean": Demean,
}


def together(formulas: Sequence[Formula], prices: Mapping[str, Tensor]) -> Callable[[], dict[str, Any]]:
    """Compiles all the formulas as one program, in which they share what they have in common."""

    def outputs(inputs: Mapping[str, Op.Input]) -> dict[str, Op.OpBase]:
        return {f"formula{index}": evaluate(each, inputs, KUNQUANT) for index, each in enumerate(formulas)}

    return compiled(outputs, prices)
