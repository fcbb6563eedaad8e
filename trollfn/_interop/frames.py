"""Evaluates a call on Series and frames: checks their labels, lays them out as arrays, and labels the result."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils import _pytree as pytree

from trollfn._frontend import call as table
from trollfn._frontend import checks
from trollfn._interop import arguments, arrays, columns, datetimes, tables, time_values
from trollfn._interop.arguments import KEYS, LABEL, PARAMETER, QUERY, SERIES, START, Arguments, CompoundKey, Leaf
from trollfn._interop.columns import Array, Column
from trollfn._interop.libraries import PANDAS, imported, library_of

ROWS, COLUMNS = -2, -1  # A frame's dimensions are the last two of any array that it broadcasts against.


def _is_table(value: object) -> bool:
    return tables.is_series(value) or tables.is_frame(value)


def _have_the_same_columns(frame: Any, other: Any) -> bool:
    return tables.is_frame(other) and {*tables.labels_of(frame)[1]} == {*tables.labels_of(other)[1]}


def with_regressors_split(row: table.Function, given: Arguments) -> Arguments:
    """Replaces a frame of regressors with its columns."""
    x = given.get("x")
    if row.x_is != table.REGRESSORS or not tables.is_frame(x):
        return given
    is_across_columns = row.family == table.CROSS and given.get("across", COLUMNS) in (1, COLUMNS)
    if is_across_columns and _have_the_same_columns(x, given.get("y")):
        remedy = "A frame's columns are the regressors, so for one regressor that is laid out as y is, pass [x]"
        raise ValueError(f"{row.name}: x has the same columns as y. {remedy}")
    return given | {"x": tables.columns_of(x)}


def _with_keys_split(row: table.Function, given: Arguments) -> Arguments:
    """Reads a list of columns, or a frame, as a compound key. A frame with the series' columns has a key for each."""
    if not any(arguments.is_list(given[name]) or tables.is_frame(given[name]) for name in KEYS if name in given):
        return given
    series = [leaf.value for leaf in arguments.leaves_of(row, given) if leaf.role == SERIES]
    if not any(map(tables.is_frame, series)) and arguments.ndim_of_series(row, given) != 1:
        return given
    frames = {name: given[name] for name in KEYS if tables.is_frame(given.get(name))}
    split = {
        name: tables.columns_of(frame)
        for name, frame in frames.items()
        if not any(_have_the_same_columns(frame, each) for each in series)
    }
    return arguments.with_compound_keys(given | split)


def _with_single_columns(given: Arguments) -> Arguments:
    """Reads a frame of one column of times as that column."""
    frames = {name: given[name] for name in ("times", "at") if tables.is_frame(given.get(name))}
    return given | {name: tables.columns_of(frame)[0] for name, frame in frames.items() if frame.shape[1] == 1}


def index_of_times(function: str, index: Any, given: Arguments) -> Any:
    """Returns the datetimes in a table's own index, for a call that needs times and was given none."""
    levels = [index.get_level_values(place) for place in range(index.nlevels)] if library_of(index) == PANDAS else []
    clocks = [each for each in levels if columns.read(function, "the index", each[:1]).values.dtype.kind in "mM"]
    if len(clocks) != 1:
        found = "several levels of datetimes in its index" if clocks else "no index of datetimes"
        raise ValueError(f"{function}: for a duration or at, pass times, as the series has {found}")
    if len(levels) > 1 and given.get("groups") is None and given.get("segments") is None:
        remedy = "Pass the others as groups, or to mix all the rows, pass that level as times"
        raise ValueError(f"{function}: the index has other levels beside its datetimes. {remedy}")
    return clocks[0]


class _Layout:
    """Where a call's Series and frames lie among the dimensions that its arrays broadcast to.

    `like` is the table whose kind the result takes. `along` is the dimension that the function works along: time, or
    for a cross-sectional function `across`. Dimensions are counted from the end.
    """

    def __init__(self, row: table.Function, given: Arguments) -> None:
        self.row, self.leaves = row, arguments.in_order(row, given)
        values = [leaf for leaf in self.leaves if leaf.role in (SERIES, PARAMETER) and _is_table(leaf.value)]
        self.first = max(values, key=lambda leaf: tables.is_frame(leaf.value), default=None)
        self.like = None if self.first is None else self.first.value
        self.has_frame = tables.is_frame(self.like)
        series = [leaf.value for leaf in self.leaves if leaf.role == SERIES]
        self.ndim = max(1, *map(arguments.ndim_of, [self.like, *series]))
        self.axes = self._default_axes(given)
        self.along = arguments.axis_of(row, self.axes | given, self.ndim)
        self.labels: dict[int | str, tuple[str, Any]] = {}

    def _default_axes(self, given: Arguments) -> Arguments:
        def is_rows(axis: Any) -> bool:
            return checks.is_integer(axis) and axis in (ROWS, self.ndim + ROWS)

        if self.row.family == table.CROSS:
            is_long = self.like is not None and self.ndim == 1 and given.get("groups") is not None
            return {"across": -1} if self.has_frame or is_long else {}
        if not self.has_frame:
            return {}
        if not self.row.is_matrix:
            return {"axis": ROWS}
        axis = COLUMNS if is_rows(given.get("across")) else ROWS
        return {"axis": axis, "across": COLUMNS if is_rows(given.get("axis", axis)) else ROWS}

    def _dimension_of(self, leaf: Leaf) -> int | str:
        """Returns the dimension that a Series lies along. Queries, and starts with no frame, have one of their own."""
        is_cross, other = self.row.family == table.CROSS, ROWS + COLUMNS - self.along
        if leaf.role == QUERY or (leaf.role == START and not self.has_frame):
            return leaf.role
        if not self.has_frame:
            return -1 if leaf.role == PARAMETER else self.along
        if leaf.role in (LABEL, START):
            return self.along if leaf.role == LABEL else other
        usual, other = (ROWS, COLUMNS) if is_cross else (self.along, other)
        if is_cross or leaf.role == PARAMETER:  # One value for each series makes sense here, so the labels decide.
            (index,), of_frame = tables.labels_of(leaf.value), tables.labels_of(self.like)
            if not tables.are_equal(index, of_frame[usual]) and tables.are_equal(index, of_frame[other]):
                return other
        return usual

    def _require_labels(self, dimension: int | str, name: str, labels: Any) -> None:
        if labels is None:
            return
        first, expected = self.labels.setdefault(dimension, (name, labels))
        if labels is not expected and not tables.are_equal(labels, expected):
            remedy = "Use align or reindex to align them first, or to pair values by position, pass .to_numpy()"
            if self.row.family == table.CROSS and self.has_frame and self.along == COLUMNS:
                remedy += ". The series lie across a frame's columns, so for a long table, pass across=0"
            raise ValueError(f"{self.row.name}: {name} and {first} have different labels. {remedy}")

    def require_aligned(self) -> None:
        for role, name, value in [*([self.first] if self.first else []), *self.leaves]:
            if tables.is_frame(value):
                if self.like is not None and not self.has_frame:
                    raise TypeError(f"{self.row.name}: beside a Series, {name} must be one column, got a frame")
                index, names = tables.labels_of(value)
                self._require_labels(QUERY if role == QUERY else ROWS, f"the index of {name}", index)
                self._require_labels(COLUMNS, f"the columns of {name}", names)
                continue
            for each in value if arguments.is_list(value) and value and tables.is_series(value[0]) else [value]:
                if tables.is_series(each):
                    dimension = self._dimension_of(Leaf(role, name, each)) if each is value else -1
                    self._require_labels(dimension, f"the index of {name}", tables.labels_of(each)[0])

    def labels_along(self, dimension: int | str) -> Any:
        return self.labels.get(dimension, ("", None))[1]

    def laid_out(self, leaf: Leaf) -> Any:
        """Gives a one-dimensional argument the dimensions that put it in its place."""
        role, name, value = leaf
        if role == QUERY and name == "window" and tables.is_series(value):
            dimension: int | str = self.along
        elif role in (SERIES, PARAMETER) and tables.is_series(value):
            dimension = self._dimension_of(leaf)
        elif role == SERIES and self.has_frame and arguments.ndim_of(value) == 1:
            dimension = self.along
        else:
            return value
        if dimension == -1 or isinstance(dimension, str):
            return value
        return columns.read(self.row.name, name, value).laid_along(dimension)


def as_index(values: Any) -> Any:
    """Returns one value, or a column of them, as a pandas Index."""
    if not arguments.ndim_of(values):
        values = [values[()] if isinstance(values, np.ndarray) else values]
    return imported("pandas").Index(values, tupleize_cols=False)


def _labels_of_outputs(layout: _Layout, given: Arguments) -> Any:
    """Returns the labels along time of a pandas result: the table's own, or those of the queries."""
    if given.get("at") is None:
        labels = layout.labels_along(layout.along)
        return None if labels is None else labels[:: arguments.step_of(layout.row, given)]
    if library_of(layout.like) != PANDAS:
        return None
    if layout.labels_along(QUERY) is not None:
        return layout.labels_along(QUERY)
    keys = given.get("at_groups")
    levels = [*(keys.columns if isinstance(keys, CompoundKey) else [] if keys is None else [keys]), given["at"]]
    if any(arguments.ndim_of(each) > 1 for each in levels):
        return None
    indexes = [as_index(each) for each in levels]
    count = max(map(len, indexes)) if all(map(len, indexes)) else 0
    indexes = [each if len(each) == count else each.repeat(count) for each in indexes]
    return indexes[0] if len(indexes) == 1 else imported("pandas").MultiIndex.from_arrays(indexes)


def _labelled(layout: _Layout, values: Array, of_outputs: Any, zone: Any = None) -> Any:
    """Returns a result as a table, if it has the dimensions of one."""
    like = layout.like
    labels = [layout.labels_along(each) for each in range(-arguments.ndim_of(like), 0)]
    if values.ndim != len(labels) or layout.ndim != len(labels):
        return values
    labels[layout.along] = of_outputs
    needed = labels if library_of(like) == PANDAS else labels[1:]
    if any(each is None or len(each) != size for each, size in zip(needed[::-1], values.shape[::-1], strict=False)):
        return values
    if layout.has_frame:
        return tables.frame_like(like, values, *labels)
    return tables.series_like(like, values, labels[0], zone)


def _last_carry(layout: _Layout, values: Array) -> Any:
    """A pandas frame's last carry has a value for each column, and is a Series, as the frame's own reductions are."""
    labels = layout.labels_along(ROWS + COLUMNS - layout.along)
    if layout.has_frame and library_of(layout.like) == PANDAS and values.shape == (len(labels),):
        return imported("pandas").Series(values, labels)
    return values


def _of_time_columns(layout: _Layout, given: Arguments, read: list[Column], of_outputs: Callable[[], Any]) -> Any:
    """Evaluates a lag, a fill or a selection on a frame that has datetimes or durations.

    No array holds them beside numbers, so each dtype gets a call. In it a column of that dtype stands in for the
    others, and so every other argument still broadcasts.
    """
    row, results = layout.row, {}
    dtypes = [each.values.dtype if each.values.dtype.kind in "mM" else None for each in read]
    if layout.along == COLUMNS:
        columns.require_one_kind(row.name, [("x", each) for each in read])
        dtypes = [np.result_type(*[each.values for each in read])] * len(read)
    kinds = [(str(dtype), each.zone is None) for dtype, each in zip(dtypes, read, strict=True)]
    for kind in dict.fromkeys(kinds):
        model = read[kinds.index(kind)]
        chosen = [each if its == kind else model for each, its in zip(read, kinds, strict=True)]
        if model.values.dtype.kind in "mM":
            x: Any = model.but(values=columns.stacked(row.name, "x", chosen).values.T)
        else:
            x = columns.stacked_numbers(row.name, "x", chosen, row.statistic == "diff")
        results[kind] = arrays.evaluate(row, given | {"x": x})
    first = results[kinds[0]]
    if first.ndim == 2 and first.shape[1] == len(read):
        parts = [(results[kind][:, place], read[place].zone) for place, kind in enumerate(kinds)]
        index = of_outputs() if layout.along == ROWS else layout.labels_along(ROWS)
        return tables.frame_of_columns(layout.like, parts, index)
    if len(results) > 1:
        remedy = "Pass the columns of each dtype by themselves"
        raise TypeError(f"{row.name}: this result is an array, which cannot hold x's several dtypes. {remedy}")
    return first


def evaluate(row: table.Function, given: Arguments) -> Any:
    given = _with_keys_split(row, with_regressors_split(row, _with_single_columns(given)))
    layout = _Layout(row, given)
    layout.require_aligned()
    options = layout.axes | arguments.mapped(row, given, layout.laid_out)
    if "times" in row.parameters and datetimes.needs_datetimes(given):
        options["times"] = index_of_times(row.name, layout.labels_along(layout.along), given)
    x, zone = options.get("x"), None
    if row.statistic in time_values.STATISTICS and tables.is_frame(x) and tables.as_one_array(x) is None:
        read = columns.columns_of(row.name, "x", x)
        if any(each.values.dtype.kind in "mM" for each in read):
            return _of_time_columns(layout, options, read, lambda: _labels_of_outputs(layout, given))
        options = arrays.with_dtype_of_integers(options, read)
        options["x"] = columns.stacked_numbers(row.name, "x", read, row.statistic == "diff")
    elif row.statistic in time_values.STATISTICS and tables.is_series(x):
        options["x"] = columns.read(row.name, "x", x)
        zone = options["x"].zone
    result = arrays.evaluate(row, options)
    if layout.like is None:
        return result
    of_outputs = _labels_of_outputs(layout, given)

    def labelled(tree: Any) -> Any:
        return pytree.tree_map_only(np.ndarray, lambda each: _labelled(layout, each, of_outputs, zone), tree)

    if "init" in row.parameters:
        return pytree.tree_map(lambda each: _last_carry(layout, each), result[0]), labelled(result[1])
    return labelled(result)
