"""The arguments that a function is called with, which its decorators may have changed.

`functools.wraps` has a wrapper show the signature of what it wraps, even if it supplies some of
the arguments itself. Only the wrapper's source tells that from one that passes all of them on.
"""

import ast
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from inspect import Parameter, Signature
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from workers.core.errors import ConfigurationError

# The default of a parameter that a wrapper fills in if the caller does not.
SUPPLIED: Any = object()
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class _Supply:
    """What a wrapper passes beside its own `*args` and `**kwargs`."""

    leading: int
    trailing: int
    always: frozenset[str]
    perhaps: frozenset[str]
    has_unknown_names: bool


def see_through_asgiref(function: Callable[..., Any]) -> None:
    """`async_to_sync` shows neither the name nor the signature of what it wraps, so add them."""
    innermost = inspect.unwrap(function)
    if type(innermost).__module__ == "asgiref.sync" and hasattr(innermost, "awaitable"):
        layers = [function]
        while layers[-1] is not innermost:
            layers.append(inspect.getattr_static(layers[-1], "__wrapped__", innermost))
        # The decorators around it found no name to copy.
        awaitable = vars(innermost)["awaitable"]
        for inner, outer in pairwise([awaitable, *reversed(layers)]):
            with suppress(AttributeError):  # a bound method takes none
                functools.update_wrapper(outer, inner, updated=())


def as_called(function: Callable[..., Any]) -> Signature:
    wrapped = getattr(function, "__wrapped__", None)
    stated = getattr(function, "__signature__", None)
    if wrapped is None or inspect.ismethod(function):
        try:
            return inspect.signature(function)
        except ValueError:
            raise ConfigurationError(
                f"{function!r:.80} has no signature to say what its arguments are: declare a "
                "function that calls it"
            ) from None
    if stated is not getattr(wrapped, "__signature__", None):  # `wraps` copies the inner one
        return inspect.signature(function)
    inner = as_called(wrapped)
    if not isinstance(function, FunctionType):
        return inner

    own = list(_own_signature(function).parameters.values())
    named = [each for each in own if each.kind not in STARRED]
    if len(named) == len(own):
        return inner.replace(parameters=named)
    supply = _supply_of(function.__code__, _names_for(wrapped, function))
    if supply is None:
        return inner
    names = {each.name for each in named}
    passed_on = [each for each in _left_by(supply, inner) if each.name not in names]
    if supply.trailing or all(each.kind is not Parameter.VAR_KEYWORD for each in own):
        named, passed_on = _by_position(named), _by_position(passed_on)
    try:
        return inner.replace(parameters=sorted(named + passed_on, key=lambda each: each.kind))
    except ValueError:  # they make no signature together, so there is no telling
        return inner


def _own_signature(function: FunctionType) -> Signature:
    """From its code alone, with the annotations that `wraps` gave it."""
    bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    shown = inspect.signature(function).parameters
    parameters = inspect.signature(bare).parameters.values()
    return Signature([p.replace(annotation=shown.get(p.name, p).annotation) for p in parameters])


def _left_by(supply: _Supply, inner: Signature) -> Iterator[Parameter]:
    parameters = list(inner.parameters.values())
    positional = [each for each in parameters if each.kind in POSITIONAL]
    positional = [each for each in positional if each.name not in supply.always]
    taken = positional[: supply.leading] + positional[len(positional) - supply.trailing :]
    has_default = is_by_name = False
    for each in parameters:
        if each.name in supply.always or any(each is other for other in taken):
            # An argument by position would land on one that the wrapper gives by name.
            is_by_name |= each.name in supply.always and each.kind in POSITIONAL
            continue
        if each.kind not in STARRED and (each.name in supply.perhaps or supply.has_unknown_names):
            each = each.replace(default=SUPPLIED)
        if each.kind in POSITIONAL:
            # One that must be given can follow one that need not only as a keyword.
            is_by_name |= has_default and each.default is each.empty
            has_default |= each.default is not each.empty
            each = each.replace(kind=Parameter.KEYWORD_ONLY) if is_by_name else each
        yield each


def _by_position(parameters: list[Parameter]) -> list[Parameter]:
    return [
        each.replace(kind=Parameter.POSITIONAL_ONLY) if each.kind in POSITIONAL else each
        for each in parameters
    ]


def _names_for(wrapped: object, wrapper: FunctionType) -> frozenset[str]:
    names = set()
    for name, cell in zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is still empty
            if cell.cell_contents is wrapped:
                names.add(name)
    return frozenset(names)


@functools.cache
def _supply_of(wrapper: CodeType, names: frozenset[str]) -> _Supply | None:
    """None if there is no source, or it does not call the function by one of these names."""
    try:
        source = inspect.getsource(wrapper)
        # As a block, since dedenting fails on a string that has a line at the margin.
        nodes = list(ast.walk(ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)))
    except (OSError, SyntaxError):
        return None
    calls = [n for n in nodes if isinstance(n, ast.Call) and _name_of(n.func) in names]
    if not calls:
        return None
    declared = inspect.getargs(wrapper)
    keywords = [{each.arg for each in call.keywords if each.arg} for call in calls]
    added = [*_keys_added(nodes, declared.varkw), *_other_mappings(calls, declared.varkw)]
    leading, trailing = zip(*(_around(call.args, declared.varargs) for call in calls), strict=True)
    return _Supply(
        max(leading) + max(_put_in_front(nodes, declared.varargs), default=0),
        max(trailing),
        frozenset(set.intersection(*keywords)),
        frozenset(filter(None, added)).union(*keywords),
        None in added,
    )


def _around(arguments: list[ast.expr], varargs: str | None) -> tuple[int, int]:
    """How many arguments stand before `*args`, and after it."""
    for at, each in enumerate(arguments):
        if varargs and isinstance(each, ast.Starred) and _name_of(each.value) == varargs:
            return at, len(arguments) - 1 - at
    return (0 if varargs else len(arguments)), 0


def _put_in_front(nodes: list[ast.AST], varargs: str | None) -> Iterator[int]:
    """How many it adds to its `*args`, as in `args = (session, *args)`."""
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], ast.Tuple(items)) if name == varargs:
                yield _around(items, varargs)[0]
            case ast.Assign([ast.Name(name)], ast.BinOp(ast.Tuple(items))) if name == varargs:
                yield len(items)


def _keys_added(nodes: list[ast.AST], kwargs: str | None) -> Iterator[str | None]:
    """The keys that it puts in its `**kwargs`. None stands for one that is worked out."""
    for node in nodes if kwargs else ():
        match node:
            case ast.Subscript(ast.Name(name), key, ast.Store()) if name == kwargs:
                yield _text_of(key)
            case ast.Call(ast.Attribute(ast.Name(name), "setdefault"), [key, *_]) if name == kwargs:
                yield _text_of(key)
            case ast.Call(ast.Attribute(ast.Name(name), "update"), given, named) if name == kwargs:
                yield from (each.arg for each in named)
                for each in given:
                    yield from _keys_of(each, kwargs)
            case ast.AugAssign(ast.Name(name), ast.BitOr(), more) if name == kwargs:
                yield from _keys_of(more, kwargs)


def _other_mappings(calls: list[ast.Call], kwargs: str | None) -> Iterator[str | None]:
    for keyword in (each for call in calls for each in call.keywords if not each.arg):
        yield from _keys_of(keyword.value, kwargs)


def _keys_of(mapping: ast.expr, kwargs: str | None) -> Iterator[str | None]:
    if isinstance(mapping, ast.Dict):
        for key, value in zip(mapping.keys, mapping.values, strict=True):
            yield from [_text_of(key)] if key else _keys_of(value, kwargs)
    elif not kwargs or _name_of(mapping) != kwargs:
        yield None


def _name_of(node: ast.expr) -> str | None:
    return node.id if isinstance(node, ast.Name) else None


def _text_of(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
