"""Errors that differ only by an id, a time or an address have one pattern, with * in its place."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from typing import NamedTuple

from django_agents.core.failures import storable

# Of an error, and of its pattern, which has to fit in a URL.
LONGEST_READ = LONGEST_PATTERN = 600
MOST_CODES, MOST_NAMED_CODES = 10, 100
LONGEST_CODE = 8

# These are written so that every database reads them alike.
_WORD = "[0-9A-Za-z_-]"
_ADDRESS = "[0-9A-Za-z._+-]+@[0-9A-Za-z.-]*[0-9A-Za-z]"
_VARIABLE = rf"\*|{_ADDRESS}|[A-Za-z_-]*[0-9]{_WORD}*(?!{_WORD})"
_SPLIT = re.compile(rf"(\*|(?<![0-9A-Za-z._+-]){_ADDRESS}|(?<!{_WORD})[A-Za-z_-]*[0-9]{_WORD}*)")
_HTTP_STATUS = re.compile(r"[1-5][0-9][0-9]")
_STATUSES = {str(status.value) for status in HTTPStatus}
_BEFORE_A_CODE = re.compile(r"(?i)(http|status|code|errno)\W{1,4}\Z")
_CLASS = re.compile(r"[A-Z]+[0-9]*[A-Z]?[a-z]\w*")

Escape = Callable[[str], str]


class Pattern(NamedTuple):
    text: str
    is_whole: bool  # Otherwise it is only how the errors begin.

    def __str__(self) -> str:
        return self.text + ("" if self.is_whole else "…")

    def as_regex(self, as_stored: Escape) -> str:
        parts = (re.escape(as_stored(part)) for part in self.text.split("*"))
        return "^" + f"({_VARIABLE})".join(parts) + "$" * self.is_whole


def patterns_of(counts: Mapping[str, int]) -> Iterator[tuple[str, Pattern]]:
    """For each error, given how often each has happened."""
    alike: dict[Pattern, dict[str, list[str]]] = defaultdict(dict)
    for error in counts:
        parts = _SPLIT.split(error[:LONGEST_READ])
        general = "*".join(parts[::2])
        is_whole = len(general) <= LONGEST_PATTERN and len(error) < LONGEST_READ
        alike[Pattern(general[:LONGEST_PATTERN], is_whole)][error] = parts[1::2]
    for general_pattern, errors in alike.items():
        literals = general_pattern.text.split("*")
        kept = []
        for index, before in enumerate(literals[:-1]):
            values: Counter[str] = Counter()
            for error, words in errors.items():
                values[words[index]] += counts[error]
            kept.append(_tells_errors_apart(values, before))
        for error, words in errors.items():
            middles = [word if is_kept else "*" for word, is_kept in zip(words, kept, strict=False)]
            text = "".join(map(str.__add__, literals, [*middles, ""]))
            yield error, Pattern(text, general_pattern.is_whole)


def _tells_errors_apart(values: Counter[str], before: str) -> bool:
    """Whether these are codes, such as 402 and 503, and not ids."""
    if len(values) == 1:
        return True
    is_short = len(values) <= MOST_NAMED_CODES and max(map(len, values)) <= LONGEST_CODE
    if (is_short and _BEFORE_A_CODE.search(before)) or values.keys() <= _STATUSES:
        return not before.endswith("(item ")
    if len(values) > MOST_CODES or before.endswith("(item "):
        return False
    is_known = all(_HTTP_STATUS.fullmatch(one) or _CLASS.fullmatch(one) for one in values)
    return is_known or values.total() >= 2 * len(values)


def containing(term: str, as_stored: Escape) -> str:
    """For a case-insensitive regex. Not every database knows the cases of other alphabets."""

    def either_case(letter: str) -> str:
        cases = {letter} if letter.isascii() else {letter, letter.lower(), letter.upper()}
        escaped = [re.escape(as_stored(one)) for one in sorted(cases)]
        return escaped[0] if len(escaped) == 1 else f"({'|'.join(escaped)})"

    words = storable(term[:LONGEST_PATTERN], 6 * LONGEST_PATTERN).split()
    return " +".join("".join(map(either_case, word)) for word in words) or "."
