"""Fitting a spec's `args` to the signature of the part that takes them."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from inspect import Parameter
from typing import Any

from pbrl.plugins.errors import PartError, where_defined

_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def call_with(
    target: Callable[..., Any],
    kind: str,
    title: str,
    given: Mapping[str, Any],
    *positional: Any,
    ours: Mapping[str, Any] | None = None,
    optional: Collection[str] = (),
) -> Any:
    """Call `target` with `positional`, the keywords that are `ours`, and the spec's arguments."""
    ours = ours or {}
    arguments = fitted(target, kind, title, given, len(positional), ours, optional)
    try:
        return target(*positional, **{**ours, **arguments})
    except TypeError as error:  # It takes any keyword, and has passed a wrong one on.
        for name in given:
            if f"unexpected keyword argument '{name}'" in str(error):
                known = [each for each in _open_parameters(target, len(positional)) if each != name]
                raise _unknown(target, kind, title, name, known) from None
        raise


def fitted(
    target: Callable[..., Any],
    kind: str,
    title: str,
    given: Mapping[str, Any],
    positional: int = 0,
    reserved: Collection[str] = (),
    optional: Collection[str] = (),
) -> dict[str, Any]:
    """The arguments, each as the type that `target` asks for.

    Raises PartError, naming `args.KIND.NAME`, for a wrong name or type, or one that is missing.
    pbrl fills the first `positional` parameters itself, and the `reserved` ones. Those that are
    `optional` get a value elsewhere, unless they are given.
    """
    parameters = _open_parameters(target, positional)
    parameters = {name: each for name, each in parameters.items() if name not in reserved}
    takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in _parameters(target))
    arguments = {}
    for name, value in given.items():
        if name in parameters:
            arguments[name] = _as_wanted(parameters[name], value, f"args.{kind}.{name}", title)
        elif takes_any and name not in reserved:
            arguments[name] = deepcopy(value)
        else:
            raise _unknown(target, kind, title, name, parameters)
    for name, parameter in parameters.items():
        if parameter.default is Parameter.empty and name not in given and name not in optional:
            raise PartError(f"args.{kind}.{name}: is needed by {title}{where_defined(target)}")
    return arguments


def _parameters(target: Callable[..., Any]) -> list[Parameter]:
    with suppress(Exception):  # Annotations that are text may name what is not imported.
        return list(inspect.signature(target, eval_str=True).parameters.values())
    return list(inspect.signature(target).parameters.values())


def _open_parameters(target: Callable[..., Any], positional: int) -> dict[str, Parameter]:
    """Those that can be given by name, after the first `positional`."""
    return {
        each.name: each
        for place, each in enumerate(_parameters(target))
        if each.kind is Parameter.KEYWORD_ONLY or (each.kind in _NAMED and place >= positional)
    }


def _unknown(
    target: Callable[..., Any], kind: str, title: str, name: str, known: Collection[str]
) -> PartError:
    by_lower_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if close:
        hint = f'did you mean "{by_lower_case[close[0]]}"?'
    else:
        hint = f"it takes {', '.join(known) or 'none'}"
    return PartError(
        f"args.{kind}.{name}: is no argument of {title}{where_defined(target)}; {hint}"
    )


def _as_wanted(parameter: Parameter, value: Any, key: str, title: str) -> Any:
    """By the parameter's annotation, or else by the type of its default."""
    import pydantic

    wanted: Any = parameter.annotation
    if wanted is Parameter.empty or isinstance(wanted, str):
        wanted = _type_like(parameter.default, value)
    if value is None and parameter.default is None:
        return None
    try:
        reader = pydantic.TypeAdapter(wanted)
    except pydantic.PydanticUserError:  # Such as an array, which only the part can make.
        return deepcopy(value)
    problem = "should be a number"  # pydantic would take true for 1.
    try:
        if not (isinstance(value, bool) and wanted in (int, float)):
            return reader.validate_python(deepcopy(value))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Input ").split(", unable")[0]
    raise PartError(f"{key}: for {title}, it {problem}; got {repr(value)[:60]}")


def _type_like(default: Any, value: Any) -> Any:
    """Without an annotation, `beta=1` may stand for 1.0, and any default may give way to None."""
    if value is None or not isinstance(default, bool | int | float | str | tuple | list | dict):
        return Any
    is_fraction = isinstance(value, float) and not value.is_integer()
    return float if type(default) is int and is_fraction else type(default)
