"""Hides what is stored under keys like "password", by the rule of Django's error reports."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter

from django_agents.core import values
from django_agents.core.packing import dump

# A string, which may be cut off, or else a bracket, a separator or whatever lies between.
TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+["\\]?|[\[\]{}:,]|[^"\[\]{}:,]+', re.DOTALL)
PAIRS = dump(values.COLLECTIONS[dict])
SECRET = dump(values.SECRET)


@dataclass
class Container:
    holds_pairs: bool  # A dict whose keys are not all text is a list of [key, value].
    is_pair: bool
    commas: int = 0


def masked(text: str) -> str:
    """It works on the JSON text, since that may be only the beginning of a value, or damaged."""
    chosen = get_default_exception_reporter_filter()
    rule = (
        chosen if isinstance(chosen, SafeExceptionReporterFilter) else SafeExceptionReporterFilter()
    )
    shown: list[str] = []
    inside = [Container(holds_pairs=False, is_pair=False)]
    tokens = (found[0] for found in TOKEN.finditer(text))
    key = ""
    for token in tokens:
        shown.append(token)
        here = inside[-1]
        here.commas += token == ","
        follows_a_key = token == ":" or (token == "," and here.is_pair and here.commas == 1)
        if follows_a_key and rule.hidden_settings.search(key) and key != SECRET:
            token = _skip_value(tokens)
            shown += [dump(rule.cleansed_substitute), token]
        if token in ("[", "{"):
            inside.append(Container(holds_pairs=key == PAIRS, is_pair=here.holds_pairs))
        elif token in ("]", "}") and len(inside) > 1:
            inside.pop()
        # A key that is a member of an enum ends in brackets, and is known by its name.
        if token not in (":", "]", "}") and not token.isspace():
            key = token if token.startswith('"') else ""
    return "".join(shown)


def _skip_value(tokens: Iterator[str]) -> str:
    """Returns the token that follows it."""
    depth = 0
    for token in tokens:
        if depth == 0 and token in (",", "]", "}"):
            return token
        depth += (token in ("[", "{")) - (token in ("]", "}"))
    return ""
