"""Lets statistics of one input and one window share a pass over it, as `rolling_stats` does."""

from typing import Any

from trollfn._fusion.graph import Graph, Node, Value, mapped
from trollfn._fusion.kernels import has_separate_statistics

# The statistics that read each option. The others can share a pass whatever its value is.
_READERS = {"ddof": {"var", "std", "sem", "zscore", "cov"}, "eps": {"zscore"}}


def _key(node: Node) -> str:
    inputs, _, windows = node.arguments
    return repr(mapped((inputs, windows._replace(ddof=0, eps=0.0)), Value, id))


def _merged(first: Node, second: Node) -> Node | None:
    (inputs, names, windows), (_, more_names, more_windows) = first.arguments, second.arguments
    options: dict[str, Any] = {}
    for option, readers in _READERS.items():
        if readers.intersection(more_names):
            options[option] = getattr(more_windows, option)
            if readers.intersection(names) and options[option] != getattr(windows, option):
                return None
    arguments = inputs, [*names, *more_names], windows._replace(**options)
    return Node(first.op, arguments, {}, [*first.results, *second.results])


def share_windows(graph: Graph, most_bytes: int) -> Graph:
    """The later statistic is computed early, and held until it is needed. So memory has to allow that."""
    firsts: dict[str, Node] = {}
    for node in [each for each in graph.nodes if has_separate_statistics(each)]:
        first = firsts.get(_key(node))
        firsts[_key(node)] = node
        if first is not None and (merged := _merged(first, node)) is not None:
            trial = graph.with_nodes(merged if each is first else each for each in graph.nodes if each is not node)
            if trial.peak_bytes() <= most_bytes:
                graph, firsts[_key(node)] = trial, merged
    return graph
