"""A Griffe extension for the site. It shows each function's signature and docstring as `help()` does.

Griffe reads the source, where the shared options are not spelled out and the functions of `trollfn.numpy` do not exist.
"""

import importlib
import inspect
import re
from collections.abc import Callable

import griffe


def _type(annotation: object) -> str:
    return re.sub(
        r"\b(typing|collections\.abc|torch(?=\.Tensor)|trollfn[\w.]*)\.", "", inspect.formatannotation(annotation)
    )


def _parameter(parameter: inspect.Parameter) -> griffe.Parameter:
    return griffe.Parameter(
        parameter.name,
        annotation=_type(parameter.annotation),
        kind=griffe.ParameterKind(parameter.kind.description),
        default=None if parameter.default is parameter.empty else repr(parameter.default),
    )


def _described(name: str, function: Callable[..., object]) -> griffe.Function:
    signature = inspect.signature(function)
    options = {"returns_multiple_items": False, "returns_named_value": False}
    return griffe.Function(
        name,
        parameters=griffe.Parameters(*map(_parameter, signature.parameters.values())),
        returns=_type(signature.return_annotation),
        docstring=griffe.Docstring(inspect.getdoc(function), parser="google", parser_options=options),
    )


class AsHelpShows(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        for page in (pkg, pkg["numpy"], pkg["testing"], pkg["distributed"]):
            module = importlib.import_module(page.path)
            page.exports = list(module.__all__)
            for name in module.__all__:
                if inspect.isfunction(function := getattr(module, name)):
                    page.set_member(name, _described(name, function))
