"""Says why a value is invalid without quoting any of it, since the text ends up in logs."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType

from workers.core.values.parts import HIDDEN_KEY, SEQUENCES, SETS
from workers.core.values.places import Place

_MOST_PROBLEMS, _DEEPEST = 5, 8
_WORD = re.compile(r"\w+")
_ARGUMENT = re.compile(r"[A-Za-z_]\w{0,63}")
# These take their text from the app or from a parser, and so do all that are not pydantic's own.
_MAY_QUOTE = {"value_error", "assertion_error", "get_attribute_error", "iteration_error"}
_MAY_QUOTE |= {"mapping_type", "url_parsing", "url_syntax_violation"}
_OWN_WORDS = frozenset(get_args(ErrorType)) - _MAY_QUOTE
_INSTEAD = {
    "union_tag_invalid": "The tag in {discriminator} should be one of {expected_tags}",
    "uuid_parsing": "Input should be a valid UUID",
    "bytes_invalid_encoding": "Data should be valid {encoding}",
    "timezone_offset": "Timezone offset of {tz_expected} required",
}


def describe(error: ValidationError, place: Place, *, is_call: bool = False) -> str:
    texts = []
    for problem in error.errors(include_url=False)[:_MOST_PROBLEMS]:
        steps = problem["loc"]
        # An argument's name is the code's, also if only a newer release has it.
        is_argument = is_call and len(steps) == 2 and _ARGUMENT.fullmatch(str(steps[1]))
        path = ".".join(map(str, steps)) if is_argument else _path(steps, place)
        texts.append(f"{path}: {_text(problem, place)}" if path else _text(problem, place))
    return "; ".join(texts)


def masked(text: str, value: Any, place: Place) -> str:
    """Without the words that `value` has too, other than the names of declared fields."""
    words = {word for each in _texts_in(value) for word in _WORD.findall(each.lower())}
    words -= _names_near(place)
    return _WORD.sub(lambda word: "***" if word[0].lower() in words else word[0], text)


def _text(problem: ErrorDetails, place: Place) -> str:
    if template := _INSTEAD.get(problem["type"]):
        return template.format_map(problem.get("ctx", {}))
    if problem["type"] in _OWN_WORDS:
        return problem["msg"]
    return masked(problem["msg"], problem["input"], place)


def _path(steps: tuple[int | str, ...], place: Place) -> str:
    """Only declared names and positions are shown. Any other step is a key, or names a type."""
    path = ""
    for at, step in enumerate(steps[:_DEEPEST], 1):
        place = _past_root_models(place)
        fields = [found for each in place.records if (found := each.by_alias.get(str(step)))]
        if fields:
            path, place = f"{path}.{step}", fields[0].place
        elif place.takes_any_key:
            path, place = path + HIDDEN_KEY, place.values
        elif isinstance(step, int) and place.takes_items:
            path, place = f"{path}.{step}", place.item(step)
        elif at == len(steps) and place.records:
            path += HIDDEN_KEY
    return path.removeprefix(".")


def _past_root_models(place: Place) -> Place:
    is_root = len(place.records) == 1 and place.records[0].is_root
    return place.records[0].fields["root"].place if is_root else place


def _names_near(place: Place) -> set[str]:
    """Those of the records down to `_DEEPEST`, which also ends the search in a recursive type."""
    names: set[str] = set()
    places = [place]
    for _ in range(_DEEPEST):
        fields = [field for at in places for each in at.records for field in each.fields.values()]
        inner = [each for at in places for each in (at.item(0), at.values) if each.records]
        places = inner + [field.place for field in fields if field.name.lower() not in names]
        names.update(alias.lower() for field in fields for alias in field.aliases)
    return names


def _texts_in(value: Any) -> Iterator[str]:
    waiting, seen = [value], set()
    while waiting:
        each = waiting.pop()
        if not isinstance(each, (Mapping, *SEQUENCES, *SETS)):
            yield each if isinstance(each, str) else f"{each} {each!r}"
        elif id(each) not in seen:
            seen.add(id(each))
            waiting += [*each, *each.values()] if isinstance(each, Mapping) else each
