"""Says why a value is invalid. Of all that it says, only a validator's own text can quote it."""

import re

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from workers.core.values.parts import HIDDEN_KEY
from workers.core.values.places import Place

_MOST_PROBLEMS, _DEEPEST = 5, 8
_ARGUMENT = re.compile(r"[A-Za-z_]\w{0,63}")
# These take their text from the app or from a parser, and so do all that are not pydantic's own.
_MAY_QUOTE = {"value_error", "assertion_error", "get_attribute_error", "iteration_error"}
_MAY_QUOTE |= {"mapping_type", "url_parsing", "url_syntax_violation"}
_INSTEAD = {
    "union_tag_invalid": "The tag in {discriminator} should be one of {expected_tags}",
    "uuid_parsing": "Input should be a valid UUID",
    "bytes_invalid_encoding": "Data should be valid {encoding}",
    "timezone_offset": "Timezone offset of {tz_expected} required",
}


def describe(error: ValidationError, place: Place, *, is_call: bool, for_log: bool = False) -> str:
    texts = []
    for problem in error.errors(include_input=False)[:_MOST_PROBLEMS]:
        steps = problem["loc"]
        # An argument's name is the code's, also if only a newer release has it.
        is_argument = is_call and len(steps) == 2 and _ARGUMENT.fullmatch(str(steps[1]))
        path = ".".join(map(str, steps)) if is_argument else _path(steps, place)
        text = _text(problem, for_log)
        texts.append(f"{path}: {text}" if path else text)
    return "; ".join(texts)


def _text(problem: ErrorDetails, for_log: bool) -> str:
    # A custom error may take the name of one of pydantic's own, but has no URL.
    kind, is_own = problem["type"], "url" in problem
    if is_own and kind in _INSTEAD:
        return _INSTEAD[kind].format_map(problem.get("ctx", {}))
    if for_log and (kind in _MAY_QUOTE or not is_own):
        return f"A validator refused it ({kind})"
    return problem["msg"]


def _path(steps: tuple[int | str, ...], place: Place) -> str:
    """Only declared names and positions are shown. Any other step is a key, or names a type."""
    path = ""
    for at, step in enumerate(steps[:_DEEPEST], 1):
        place = place.past_root_model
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
