"""The decorator `public`, which adds a function to the table and is the way into every call of it."""

import functools
import inspect
import threading
import typing
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from trollfn._frontend.call import FUNCTIONS, PRIMITIVE, Call, Function, bind
from trollfn._frontend.docstrings import completed
from trollfn._ops.exporters import is_tracing, while_tracing
from trollfn._runtime.launch_cache import cached

Declared = TypeVar("Declared", bound=Callable[..., Any])
Result = TypeVar("Result")


class Interceptor(Protocol):
    """A stream is one: it runs each call of the user's function with that call's own state."""

    def run(self, function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...


_THREAD = threading.local()  # torch.compile can follow this, and not a context variable.


def intercepted_by(interceptor: Interceptor | None, work: Callable[[], Result]) -> Result:
    """`work()`, with each of its public calls on this thread going to `interceptor`."""
    outer = getattr(_THREAD, "interceptor", None)
    _THREAD.interceptor = interceptor
    try:
        return work()
    finally:
        _THREAD.interceptor = outer


def is_streaming() -> bool:
    return getattr(_THREAD, "interceptor", None) is not None


def _full_signature(declared: Callable[..., Any]) -> inspect.Signature:
    """With `**options: Unpack[...]` spelled out, from the `TypedDict` in `_api.options`."""
    signature = inspect.signature(declared)
    *own, last = signature.parameters.values()
    if last.kind is not last.VAR_KEYWORD:
        return signature
    for name, hint in typing.get_args(last.annotation)[0].__annotations__.items():
        annotation, default = typing.get_args(hint)
        own.append(inspect.Parameter(name, last.KEYWORD_ONLY, default=default, annotation=annotation))
    return signature.replace(parameters=own)


def _binder(name: str, parameters: list[inspect.Parameter], defaults: dict[str, Any]) -> Any:
    """A function of these parameters that gives them back as a dict, so that Python itself binds a call."""
    texts = [f"{each.name}=defaults[{each.name!r}]" if each.name in defaults else each.name for each in parameters]
    texts.insert(sum(each.kind is not each.KEYWORD_ONLY for each in parameters), "*")
    items = ", ".join(f"{each.name!r}: {each.name}" for each in parameters)
    scope = {"defaults": defaults, "__name__": __name__}
    exec(f"def {name}({', '.join(texts)}): return {{{items}}}", scope)
    return scope[name]


def _evaluated(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    function = FUNCTIONS[name]
    if is_tracing():
        return while_tracing(name, lambda: function.evaluate(bind(function, arguments, keywords)))
    return function.evaluate(bind(function, arguments, keywords))


def evaluated(function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Returns the result of a call that has no state."""
    return cached(_evaluated, function.name, arguments, keywords)


def public(
    family: str, evaluate: Callable[[Call], Any] | None = None, statistic: str = "", **row: Any
) -> Callable[[Declared], Declared]:
    """The arguments are fields of `Function`. Only a primitive has a body of its own, and no `evaluate`."""

    def decorate(declared: Any) -> Any:
        name, signature = declared.__name__, _full_signature(declared)
        parameters = list(signature.parameters.values())
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        series = [each for each in signature.parameters if each in ("x", "y", "sample_weights") and family != PRIMITIVE]
        FUNCTIONS[name] = Function(
            name,
            family,
            evaluate or (lambda call: declared(**call.options)),
            statistic,
            declared,
            signature,
            tuple(signature.parameters),
            _binder(name, parameters, defaults),
            defaults,
            tuple(series),
            **row,
        )

        def call(*arguments: Any, **keywords: Any) -> Any:
            interceptor = getattr(_THREAD, "interceptor", None)
            if interceptor is None:
                return cached(_evaluated, name, arguments, keywords)
            return intercepted_by(None, lambda: interceptor.run(FUNCTIONS[name], arguments, keywords))

        # torch.compile counts its recompiles for each code object, so each function needs its own.
        call.__code__ = call.__code__.replace(co_name=name)
        functools.update_wrapper(call, declared).__signature__ = signature  # type: ignore[attr-defined]
        call.__doc__ = completed(declared.__doc__ or "", family, signature.parameters)
        return call

    return decorate
