"""The keys of a stream's state, which are a stored format, and finding each call's own among them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from trollfn._ir.records import compilable

CAPTURED = "a tensor"  # the source of a tensor that comes from no chunk
PART = "part "  # It starts the key of a further call that `trollfn.numpy` makes for datetimes.
_PREFIX, _FROM, _UNKNOWN = "format 3: ", " from ", "unknown"


@compilable
class Key(NamedTuple):
    """What a call computes, and from what. `lineage.py` says what a source and a variant are.

    The `sources` have an entry for each tensor argument. They and the `variant` are None where they are not known: in
    earlier formats, for arrays, and in compiled code. There a single source may be None too.
    """

    description: str
    sources: tuple[str | None, ...] | None = None
    variant: str | None = None

    @property
    def function(self) -> str:
        return self.description.partition("(")[0]

    def argument(self, name: str) -> str:
        """Returns the text of an argument, which is empty if that has its default."""
        arguments = ", " + self.description.partition("(")[2].rpartition(")")[0]
        text, has_next, _ = arguments.partition(f", {name}=")[2].partition("=")
        return text.rpartition(", ")[0] if has_next else text

    @property
    def has_groups(self) -> bool:
        return bool(self.argument("groups"))

    @property
    def capacity(self) -> int:
        """The call's capacity, or 0 if it needs none."""
        return int(float(self.argument("capacity") or 0))

    @property
    def without_capacity(self) -> str:
        return self.description.replace(f"capacity={self.argument('capacity')}, ", "")

    @property
    def without_layout(self) -> str:
        """The description without the dtype and the capacity, which do not change what the call means."""
        return self.without_capacity.partition(") of ")[0]

    def text(self, taken: Sequence[str]) -> str:
        """Calls that nothing tells apart are numbered in their order."""
        is_known = self.sources is not None and self.variant is not None
        text = _PREFIX + self.description + _FROM
        text += (
            f"{' + '.join([f'{each}' for each in self.sources or ()])}; variant {self.variant}"
            if is_known
            else _UNKNOWN
        )
        return f"{text}; {len([each for each in taken if each.startswith(text + '; ')])}"


def parsed(text: object) -> Key:
    if not isinstance(text, str) or not text.startswith(("format 1: ", "format 2, call ", _PREFIX)):
        raise ValueError(
            f"stream: state must have keys of format 1, 2 or 3, got {text!r}. It may be of a later release"
        )
    description = text.partition(": ")[2]
    if not text.startswith(_PREFIX):
        return Key(description)
    description, _, origin = description.partition(_FROM)
    sources, _, rest = origin.partition("; variant ")
    return Key(description, tuple(sources.split(" + ")), rest.partition("; ")[0]) if rest else Key(description)


def has_similar_calls(texts: Collection[str]) -> bool:
    """Returns whether any two keys have the same description, so that the order of their calls may matter."""
    return len({parsed(each).description for each in texts}) < len(texts)


class Ambiguous(BaseException):
    """Raised when a call has taken a state that may be another's. The function's own handlers must not catch this."""


def _may_be(call: Key, stored: Key) -> bool:
    if call.sources is None or stored.sources is None:
        return True
    pairs = zip(call.sources, stored.sources, strict=False)
    return len(call.sources) == len(stored.sources) and not [1 for own, other in pairs if own not in (None, other)]


class Matcher:
    """Hands out the keys of a state, each to one call. For the calls in `exacting`, the variant has to agree."""

    def __init__(self, texts: Sequence[str], exacting: Sequence[Key] = ()) -> None:
        self._exacting, self.unused = exacting, dict.fromkeys(texts)
        self._by_description: dict[str, list[tuple[str, Key]]] = {}
        self._guesses: list[Key] = []
        for text in texts:
            key = parsed(text)
            self._by_description.setdefault(key.description, []).append((text, key))

    def smaller(self, call: Key) -> list[Key]:
        """Returns the call with each smaller capacity that the state has for such a call, from the largest down."""
        others = [Key(each) for each in self._by_description] if call.capacity else []
        others = [each for each in others if each.without_capacity == call.without_capacity]
        smaller = {each.capacity: each.description for each in others if each.capacity < call.capacity}
        return [call._replace(description=smaller[capacity]) for capacity in sorted(smaller)[::-1]]

    def could_confuse(self, call: Key) -> bool:
        """Returns whether the state has entries for different calls, of which this one could be any."""
        alike = [key for _, key in self._by_description.get(call.description, []) if _may_be(call, key)]
        return len({(key.sources, key.variant) for key in alike}) > 1

    def take(self, call: Key) -> str | None:
        """A call whose variant has changed takes the one state that it can be, if no other call can be that too."""
        kind = call._replace(variant=None)
        if kind in self._guesses:
            raise Ambiguous(kind)
        alike = [(text, key) for text, key in self._by_description.get(call.description, []) if _may_be(call, key)]
        found = [text for text, key in alike if call.variant is None or key.variant in (None, call.variant)]
        if not found and len(alike) == 1 and alike[0][0] in self.unused and kind not in self._exacting:
            self._guesses.append(kind)
            found = [alike[0][0]]
        found = [text for text in found if text in self.unused]
        if found:
            del self.unused[found[0]]
        return found[0] if found else None
