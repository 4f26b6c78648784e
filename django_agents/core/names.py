"""Names, ids and keys: checking them, hashing them and showing them."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from hashlib import blake2b
from uuid import UUID

from django_agents.core.conversion import plain_form
from django_agents.core.errors import InvalidArgument, InvalidType, LimitExceeded

MAX_NAME_LENGTH = 200

_LONGEST_QUOTE = 60
# Controls, line and paragraph separators, overrides of writing direction, and surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def check_name(value: object, what: str) -> str:
    """Return `value` as the exact text to store. An integer or a UUID becomes its text."""
    name = value if type(value) is str else _as_text(plain_form(value), what)
    if not name:
        raise InvalidArgument(f"{what} is empty. Give at least one character.")
    if len(name) > MAX_NAME_LENGTH:
        raise _too_long(what)
    return name


def _as_text(value: object, what: str) -> str:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, int) and not isinstance(value, bool):
        if abs(value) >= 10**MAX_NAME_LENGTH:
            raise _too_long(what)
        return int.__repr__(value)
    hint = " For a model instance, pass its pk." if hasattr(value, "_meta") else ""
    raise InvalidType(f"{what} must be text, an integer or a UUID, not {type_name(value)}.{hint}")


def _too_long(what: str) -> LimitExceeded:
    return LimitExceeded(
        f"{what} is longer than the limit of {MAX_NAME_LENGTH} characters. Shorten or hash it."
    )


def digest(*parts: str | int) -> str:
    """32 hex characters that stand for exactly these parts. Digests are stored: never alter it."""
    text = "".join(
        [f"{len(part)}:" + part if isinstance(part, str) else f"#{part:d};" for part in parts]
    )
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()


def kebab(label: str) -> str:
    """The label as the JavaScript client spells it in a URL: `AIAgent` is `a-i-agent`."""
    if label.isupper():
        return label.lower().replace("_", "-")
    words = re.sub("[A-Z]", lambda capital: f"-{capital[0].lower()}", label)
    return words.removeprefix("-").replace("_", "-").removesuffix("-")


def suggest(name: str, candidates: Iterable[str]) -> str:
    """A sentence to append to an error message, or nothing if no candidate is close."""
    spellings = {candidate.casefold(): candidate for candidate in sorted(candidates)}
    close = get_close_matches(name[:MAX_NAME_LENGTH].casefold(), spellings, n=1)
    return f' Did you mean "{printable(spellings[close[0]])}"?' if close else ""


def printable(text: str) -> str:
    """Escape whatever could break or disguise one log line or mail header."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(text: str) -> str:
    """The start of a caller's text, in quotes, for an error message."""
    ellipsis = "..." if len(text) > _LONGEST_QUOTE else ""
    return f'"{printable(text[:_LONGEST_QUOTE])}{ellipsis}"'


def shown(value: object) -> str:
    """A caller's value for an error message. Only its type, if printing it could take long."""
    if isinstance(value, str):
        return repr(value[:_LONGEST_QUOTE]) + ("..." if len(value) > _LONGEST_QUOTE else "")
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    return repr(value) if isinstance(value, int | float) else type_name(value)


def type_name(value: object) -> str:
    """What to call the type of `value` in an error message."""
    # `__class__` sees through lazy objects such as `request.user`.
    return "None" if value is None else value.__class__.__name__


# Not NFKC, which would read "10²" as 102.
_TO_ASCII = {
    **{wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)},  # full-width forms
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], ord("-")),  # dashes and the minus sign
}


def normalize_text(text: str) -> str:
    """Lower case, ASCII for full-width forms and dashes, and single spaces between words."""
    return " ".join(text.translate(_TO_ASCII).lower().split())
