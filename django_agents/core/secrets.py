"""`Secret`, and the encryption of what it holds."""

from base64 import urlsafe_b64encode
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Generic, NoReturn, TypeVar, final

from django.conf import settings
from django.utils.crypto import salted_hmac

from django_agents.core.conf import conf
from django_agents.core.errors import InvalidType, UnknownValue

T_co = TypeVar("T_co", covariant=True)

MASKED = "Secret(********)"
NEEDS_EXTRA = 'A Secret needs the package cryptography: install the extra "encryption".'


@final
class Secret(Generic[T_co]):
    """A value that is encrypted where it is stored, and masked wherever it is shown.

    Two are equal if their values are.
    """

    __slots__ = ("_value",)
    _value: T_co

    def __init__(self, value: T_co) -> None:
        object.__setattr__(self, "_value", value.reveal() if isinstance(value, Secret) else value)

    def reveal(self) -> T_co:
        """The value, which nothing protects from here on."""
        return self._value

    reveal.alters_data = True  # type: ignore[attr-defined]  # So that no template calls it.

    def __repr__(self) -> str:
        return MASKED

    def __eq__(self, other: object) -> bool:
        return self._value == other._value if isinstance(other, Secret) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._value)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Secret cannot be changed. Make a new one.")

    def __copy__(self) -> "Secret[T_co]":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Secret[T_co]":
        return Secret(deepcopy(self._value, memo))

    def __reduce__(self) -> NoReturn:
        raise InvalidType("A Secret cannot be pickled, which would store it in clear.")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Lets a pydantic model have a field of this type."""
        from pydantic_core import core_schema

        masked = core_schema.to_string_ser_schema(when_used="json")
        return core_schema.is_instance_schema(cls, serialization=masked)


def encrypter() -> Callable[[str], str]:
    """What can fail does so here, where no frame of a traceback holds the plain text."""
    try:
        from cryptography.fernet import Fernet
    except ImportError as error:
        raise InvalidType(NEEDS_EXTRA) from error
    fernet = Fernet(_keys()[0])
    return lambda text: fernet.encrypt(text.encode()).decode()


def decrypt(token: str) -> str:
    try:
        from cryptography.fernet import Fernet, InvalidToken, MultiFernet
    except ImportError as error:
        raise UnknownValue(NEEDS_EXTRA) from error
    try:
        return MultiFernet(map(Fernet, _keys())).decrypt(token).decode()
    except InvalidToken:
        raise UnknownValue(
            "No key of this process decrypts a stored Secret. Put the key that encrypted it back, "
            'in SECRET_KEY_FALLBACKS or DJANGO_AGENTS["ENCRYPTION_KEYS"].'
        ) from None


def _keys() -> list[bytes]:
    """The first encrypts. Each is derived, so that it serves no other purpose."""
    return [
        urlsafe_b64encode(salted_hmac("django_agents.Secret", "", key, algorithm="sha256").digest())
        for key in (*conf.encryption_keys, settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)
    ]
