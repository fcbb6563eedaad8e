"""Keys of any kind as `groups`, `segments` and `at_groups`."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import trollfn.numpy as tn

pytestmark = pytest.mark.filterwarnings("error")

nan = np.nan
X = np.array([1.0, 2, 4, 8, 16, 32])
DAY, NEXT = datetime.date(2026, 1, 1), datetime.date(2026, 1, 2)


def pattern(first, second, missing=None, other_missing=None):
    return [first, missing, second, second, other_missing, first]


KEYS = {
    "a list of text": pattern("a", "b", None, nan),
    "text and NaN": pattern("nan", "b", nan, nan),
    "a list of numbers and text": pattern(1, "1"),
    "NumPy's text": np.array(pattern("a", "b", "", "")),
    "NumPy's strings": np.array(pattern("a", "b"), np.dtypes.StringDType(na_object=None)),
    "floats": np.array([0.0, nan, 0.5, 0.5, -nan, -0.0]),
    "datetimes": np.array(pattern(DAY, NEXT), "M8[D]"),
    "masked integers": np.ma.array(pattern(2**60, 2**60 + 1, 2**60, 5), mask=pattern(0, 0, 1, 1)),
    "masked text": np.ma.array(pattern("a", "b", "a", "b"), mask=pattern(0, 0, 1, 1)),
    "objects": pd.Series(pattern("a", "b", pd.NA, nan), dtype=object),
    "Arrow's strings": pd.Series(pattern("a", "b"), dtype="string[pyarrow]"),
    "Python's strings": pd.Series(pattern("a", "b"), dtype="string[python]"),
    "categories": pd.Series(pattern("b", "a"), dtype=pd.CategoricalDtype([*"stuvwxyzab"])),
    "a Categorical": pd.Categorical(pattern(7, 3)),
    "nullable integers": pd.Series(pattern(2**60, 2**60 + 1), dtype="Int64"),
    "nullable bools": pd.Series(pattern(True, False), dtype="boolean"),
    "integers far apart": pd.Series(pattern(2**60, -5, 0, 0)),
    "a Series of floats": pd.Series([0.0, nan, 0.5, 0.5, -nan, -0.0]),
    "zoned datetimes": pd.DatetimeIndex(pattern(DAY, NEXT), tz="Asia/Tokyo"),
    "dates": pd.Series(pattern(DAY, NEXT, None, pd.NaT)),
    "periods": pd.PeriodIndex(pattern("2026-01", "2026-02"), freq="M"),
    "intervals": pd.cut(pattern(1, 9, nan, nan), [0, 5, 10]),
    "decimals": pd.Series(pattern(decimal.Decimal("1.5"), decimal.Decimal(2))),
    "a MultiIndex": pd.MultiIndex.from_arrays([pattern("a", "a", "b", "b"), pattern(1, 2, 1, 1)]),
    "polars strings": pl.Series(pattern("a", "b")),
    "polars categories": pl.Series(pattern("a", "b"), dtype=pl.Categorical),
    "a polars enum": pl.Series(pattern("a", "b"), dtype=pl.Enum(["b", "c", "a"])),
    "polars floats": pl.Series(pattern(0.5, 1.5, None, nan)),
    "polars integers": pl.Series(pattern(2**60, 2**60 + 1)),
    "polars integers of 128 bits": pl.Series(pattern(2**100, 2**100 + 1), dtype=pl.Int128),
    "polars dates": pl.Series(pattern(DAY, NEXT)),
    "polars decimals": pl.Series(pattern(2**60, 2**60 + 1)).cast(pl.Decimal(38, 0)),
    "pandas' Arrow dictionary": pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array(pattern("a", "b")).dictionary_encode())
    ),
    "an Arrow column": pa.chunked_array([pattern("a", "b")]),
    "an Arrow dictionary": pa.chunked_array([pattern("a", "b")]).dictionary_encode(),
}


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_keys_of_any_kind(keys):
    assert_array_equal(tn.expanding_sum(X, groups=keys), [1, 2, 4, 12, 18, 33])
    assert_array_equal(tn.expanding_sum(X, segments=keys), [1, 2, 4, 12, 16, 32])
    assert_array_equal(tn.expanding_sum(X, groups=[keys, [0, 0, 0, 1, 0, 0]]), [1, 2, 4, 8, 18, 33])
    asked = tn.rolling_sum(X, 9, times=np.arange(6), groups=keys, at=5, at_groups=keys[3:])
    assert_array_equal(asked, [12, 18, 33])


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_a_segment_carries_on_in_the_next_chunk(keys):
    for cut in (2, 3):
        first, state = tn.stream(tn.expanding_sum, X[:cut], segments=keys[:cut])
        second, _ = tn.stream(tn.expanding_sum, X[cut:], segments=keys[cut:], state=state)
        assert_array_equal([*first, *second], [1, 2, 4, 12, 16, 32])


def test_a_compound_segment_carries_on():
    state, results = None, []
    for shop, item in (("a", 1), (np.str_("a"), decimal.Decimal(1)), ("a", 2), ("b", 2), ("b", 2.0)):
        result, state = tn.stream(tn.expanding_count, [1.0], segments=[[shop], [item]], state=state)
        results += result.tolist()
    assert results == [1, 2, 1, 1, 2]


TABLE = pd.DataFrame({"shop": ["a", "a", "b", "a", None, None], "item": [0, 1, 0, 0, 1, 1], "sold": X})


@pytest.mark.parametrize("table", [TABLE, pl.from_pandas(TABLE)], ids=["pandas", "polars"])
def test_compound_keys(table):
    columns = [table["shop"], table["item"]]
    for keys in (columns, tuple(columns), table[["shop", "item"]], [list(each) for each in columns]):
        assert list(tn.expanding_sum(table["sold"], groups=keys)) == [1, 2, 4, 9, 16, 48]
        assert list(tn.expanding_sum(table[["sold"]], groups=keys)["sold"]) == [1, 2, 4, 9, 16, 48]
    options = {"times": np.arange(6), "groups": columns, "at": [5, 5, 5]}
    asked = tn.rolling_sum(X, 9, **options, at_groups=[["a", "b", None], [0, 1, 1]])
    assert_array_equal(asked, [9, nan, 48])
    assert_array_equal(tn.rolling_sum(X, 9, **options, at_groups=("a", 1)), [2, 2, 2])


def test_many_columns_of_many_keys_do_not_overflow():
    ids = np.arange(200) // 2
    assert_array_equal(tn.expanding_count(np.ones(200), groups=[ids] * 12), [1, 2] * 100)


def test_beside_a_plain_matrix_a_list_has_ids_for_each_series():
    assert_array_equal(tn.expanding_sum(np.ones((2, 3)), groups=[[0, 1, 0], [1, 1, 0]]), [[1, 1, 2], [1, 2, 1]])


def test_queries_find_keys_that_are_held_in_another_way():
    def asked(groups, at_groups):
        return tn.rolling_sum(X, 9, times=np.arange(6), groups=groups, at=5, at_groups=at_groups).tolist()

    assert asked(KEYS["categories"], pl.Series(["a", "b"], dtype=pl.Categorical)) == [12, 33]
    assert asked(KEYS["polars dates"], pd.to_datetime([NEXT, DAY]).as_unit("ns")) == [12, 33]
    assert asked(np.array([7, 7, 3, 3, 7, 7]), [3.0, 7.0]) == [12, 51]
    assert asked(KEYS["polars strings"], []) == []
    with pytest.raises(TypeError, match="groups holds text, and at_groups holds numbers"):
        asked(KEYS["polars strings"], [0, 1])
    with pytest.raises(TypeError, match="with a zone, and at_groups holds datetimes without a zone"):
        asked(KEYS["zoned datetimes"], [DAY])
    with pytest.raises(ValueError, match="as many columns as groups, 2, got 1"):
        asked([TABLE["shop"], TABLE["item"]], np.array(["a"]))


@pytest.mark.parametrize("keys", [pd.Series([None] * 6, dtype="str"), pl.Series([None] * 6, dtype=pl.String)], ids=type)
def test_strings_that_are_all_missing_or_none_at_all(keys):
    assert_array_equal(tn.expanding_sum(X, groups=keys), X.cumsum())
    assert tn.expanding_sum([], groups=keys[:0]).shape == (0,)


def test_bad_keys():
    with pytest.raises(TypeError, match=r"not the name of a column.*table\['shop'\]"):
        tn.diff(TABLE[["sold"]], groups="shop")
    with pytest.raises(ValueError, match="columns of groups must be equally long"):
        tn.diff(X, groups=[np.arange(6), [1]])
    with pytest.raises(ValueError, match="groups must be as long as the series"):
        tn.diff(X, groups=["a", "b"])
    for keys in (np.array([{}] * 6), pd.Series([[1]] * 6)):
        with pytest.raises(TypeError, match=r"groups must hold keys .* unhashable"):
            tn.diff(X, groups=keys)


LONG = {
    "shared objects": lambda names: pd.Series(names, dtype=object),
    "objects of their own": lambda names: pd.Series([each and "".join(each) for each in names], dtype=object),
    "Python's strings": lambda names: pd.Series(names, dtype="string[python]"),
    "pandas' strings": lambda names: pd.Series(names, dtype="str"),
    "Arrow's strings, in chunks": lambda names: pd.concat(
        [pd.Series(each, dtype=pd.ArrowDtype(pa.string())) for each in (names[:700], names[700:])], ignore_index=True
    ),
    "an Arrow column": lambda names: pa.chunked_array([names[:700], names[700:]]),
    "polars": pl.Series,
    "polars, in chunks": lambda names: pl.concat([pl.Series(names[:700]), pl.Series(names[700:])], rechunk=False),
}


@pytest.mark.parametrize("holder", LONG.values(), ids=LONG)
@pytest.mark.parametrize("run", [1, 20])
def test_long_columns_of_strings(holder, run, monkeypatch):
    monkeypatch.setattr("trollfn._interop.factorize._WORTH_A_THREAD", 50)
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)
    numbers = np.random.default_rng(0).integers(30, size=4000 // run).repeat(run)
    names = [None, *[f"item {number}" for number in range(29)]]
    got = tn.expanding_count(np.ones(4000), groups=holder([names[each] for each in numbers]))
    assert_array_equal(got, 1 + pd.Series(numbers).groupby(numbers).cumcount())


def test_one_large_integer_among_many_small_ones():
    ids = np.arange(4000, dtype=np.uint64) % 3
    ids[1] = 2**64 - 2
    assert tn.expanding_count(np.ones(4000), groups=pd.Series(ids))[-3:].tolist() == [1332, 1333, 1334]
