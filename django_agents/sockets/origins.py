"""Checks a handshake's Origin by Django's CSRF rule, since browsers send cookies from any site."""

from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.http.request import split_domain_port, validate_host
from django.utils.http import is_same_domain


def is_foreign(scope: Any) -> bool:
    headers = {name: value.decode("latin-1") for name, value in scope.get("headers", ())}
    if b"origin" not in headers:
        return False  # Not a browser.
    try:
        origin = urlsplit(headers[b"origin"].lower())
    except ValueError:
        return True
    for trusted in (urlsplit(one.lower()) for one in settings.CSRF_TRUSTED_ORIGINS):
        is_in_domain = is_same_domain(origin.netloc, trusted.netloc.lstrip("*"))
        if origin.scheme == trusted.scheme and is_in_domain:
            return False
    schemes = ("https",) if _is_secure(scope, headers) else ("http", "https")
    host = headers.get(b"host", origin.netloc)
    if settings.USE_X_FORWARDED_HOST:
        host = headers.get(b"x-forwarded-host", host)
    return not (origin.scheme in schemes and origin.netloc == host.lower() and _is_ours(host))


def _is_secure(scope: Any, headers: dict[bytes, str]) -> bool:
    """A proxy hides the scheme, and Daphne gives none for a socket."""
    if settings.SECURE_PROXY_SSL_HEADER:
        key, secure = settings.SECURE_PROXY_SSL_HEADER
        name = key.removeprefix("HTTP_").replace("_", "-").lower().encode()
        if headers.get(name, "").partition(",")[0].strip() == secure:
            return True
    return scope.get("scheme") == "wss" or settings.SECURE_SSL_REDIRECT


def _is_ours(host: str) -> bool:
    allowed = settings.ALLOWED_HOSTS
    if settings.DEBUG and not allowed:
        allowed = [".localhost", "127.0.0.1", "[::1]"]
    domain, _ = split_domain_port(host)
    return bool(domain) and validate_host(domain, allowed)
