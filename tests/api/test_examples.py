"""The examples and the manual's snippets run, and say what they should."""

import re
import runpy
from pathlib import Path

import pytest
import torch

from bench import alpha158_pandas
from docs.examples.alpha158 import alpha158, daily_prices
from tests.support.cases import assert_matches

ROOT = Path(__file__).parents[2]
PRINTS = {
    "alpha158": r"158 features of shape \(2, 5031\)",
    "alpha158_live": "20 live ticks of 158 features equal the batch's",
    "co2_features": r"2284 weeks, 59 missing, on \S+ with the {backend} backend\ngrowth .*: 1\.\d\d ppm",
    "discounted_returns": re.escape("[[1.5, 1.0, 2.0, 3.5, 5.0], [0.25, 0.5, 1.0, 2.0, 4.0]]"),
    "factor_exposures": r"Mkt-RF: 1\.\d\d ± 0\.\d\d",
    "garch": "all 15 fits equal arch's",
    "kalman_hedge": "as in statsmodels\n20 live ticks equal the batch's",
    "iir_filter": "369.6 ppm, and equals scipy's in each of 2284 weeks",
    "parabolic_sar": "all 5030 equal TA-Lib's",
    "factor_search": r"best of 1000: .*\nmean rank IC: 0\.0[6-9]\d in the search, 0\.0[6-9]\d held out",
    "indicators": "all 6 equal TA-Lib's on each of 5031 days",
    "minimum_variance": r"half-life 20 days.*\n.* 0\.82 before, 0\.60 after",
    "live_trades": "400 live trades equal the table's 3 features",
    "larger_than_memory": r"\Aspike at 7,500,001\nread 10,000,000 values",
    "learn_halflife": r"half-life 12\.00",
    "own_statistic": r"sharpness 0\.70",
    "ticks_to_bars": r"bars of shape \(3, 390\), which equal pandas'",
    "per_sample_gradients": re.escape("{'weights': (64, 3), 'span': (64,)}"),
}


@pytest.mark.parametrize("path", sorted((ROOT / "docs/examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(path, native, capsys, monkeypatch, tmp_path):
    monkeypatch.delenv("TROLLFN_BACKEND")  # Some stay on the CPU.
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr("sys.argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    assert re.search(PRINTS[path.stem].replace("{backend}", native.name), capsys.readouterr().out)
    assert path.stem != "co2_features" or (tmp_path / "co2.png").stat().st_size > 10_000


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert snippets
    exec("\n".join(snippets), {})


def test_alpha158_matches_pandas(native):
    prices = daily_prices()
    want = alpha158_pandas.alpha158(*alpha158_pandas.frames(prices))
    got = alpha158(*native.put(*prices))
    assert got.keys() == want.keys()
    assert len(got) == 158
    for name, feature in got.items():
        assert_matches(feature, torch.tensor(want[name].to_numpy().T), 1e-6)


def test_alpha158_compiles_to_one_graph():
    prices = [each[:, :100].contiguous() for each in daily_prices()]
    compiled = torch.compile(alpha158, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*prices), alpha158(*prices), equal_nan=True)
