"""Finds out whether clients are still logged in, with a few queries for any number of them."""

import copy
import functools
import pickle
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.backends import ModelBackend
from django.contrib.sessions.backends import cache, cached_db, db, signed_cookies
from django.core.cache import caches
from django.db import Error
from django.db.models import Model
from django.utils import functional, timezone

from django_agents.core.address import Address
from django_agents.core.conf import conf
from django_agents.core.errors import AgentsError
from django_agents.core.logs import logger
from django_agents.database.querysets import chunks
from django_agents.live import revocations

Data = dict[str, Any]


class Login:
    """What one client's user rested on when it connected. Only the guard's thread updates it."""

    def __init__(self, address: Address, user: Any, session: Any) -> None:
        self.address = address
        self.tenant = conf.tenancy.current()
        self.has_ended = False
        self.has_failed = False  # It has ended because its check raised.
        # Rises whenever the user's row is found changed.
        self.version = 0
        self.checked_at = monotonic()
        self._user = user
        # Noted now, since a call may change the user object itself.
        self._auth_hash = _auth_hash(user)
        self._was_active = getattr(user, "is_active", True)
        self._changes: Data = {}

        # A session that no middleware has read is not where the user came from.
        data = session if getattr(session, "accessed", False) else {}
        self._session_user = data.get(auth.SESSION_KEY)
        self.session = (session.__class__, session.session_key) if self._session_user else None
        pk = getattr(user, "pk", None)
        is_stored = isinstance(user, Model) and not user._state.adding
        self.row = ((user.__class__, user._state.db), pk) if is_stored else None
        is_the_sessions = self._session_user == str(pk)
        self._backend = data.get(auth.BACKEND_SESSION_KEY) if is_the_sessions else None
        # Other middleware may have adjusted the user, so only later changes to its row count.
        self._fields = dict(vars(copy.copy(user))) if is_stored and is_the_sessions else None

        self.disconnect_key = revocations.key_of_user(address, pk)
        self.revocation_keys = [self.disconnect_key]
        # By key, the token that was there from the start. Any other is a revocation.
        self._tokens: dict[str, int | None] = {}
        if self.session and isinstance(session, signed_cookies.SessionStore):
            login_id = data.get(revocations.LOGIN_ID, "")
            self.revocation_keys.append(key := revocations.key_of_login(pk, login_id))
            if login_id:
                self._tokens[key] = None

    def update(self, session: Data, fields: Data | None, tokens: dict[str, int]) -> None:
        if (
            self._is_revoked(tokens)
            or (self.session and session.get(auth.SESSION_KEY) != self._session_user)
            or (self.row and (fields is None or not self._accepts(fields)))
        ):
            self.has_ended = True

    def current_user(self, user: Any, *, has_changed: bool) -> Any:
        """`user` as of the last check, or None if its authentication backend now refuses it."""
        backend = auth.load_backend(self._backend) if self._backend else None
        # For an unchanged row, Django's own backend would say what it said before.
        if backend and (has_changed or type(backend).get_user is not ModelBackend.get_user):
            found = backend.get_user(user.pk)
            if found is None or _auth_hash(found) != self._auth_hash:
                return None
            if not self.row:
                return found
        return self._with(user, self._changes) if self.row else user

    def _is_revoked(self, tokens: dict[str, int]) -> bool:
        for key in self.revocation_keys:
            token = tokens.get(key)
            if token != self._tokens.setdefault(key, token) and token is not None:
                return True
        return False

    def _accepts(self, fields: Data) -> bool:
        before, self._fields = self._fields, fields
        if before is None:  # The user may come from a cache, and be older than its row.
            return not self._is_deactivated(self._with(self._user, fields))
        changes = {name: new for name, new in fields.items() if _differ(before.get(name, ...), new)}
        if not changes:
            return True
        self._changes = self._changes | changes
        self.version += 1
        user = self._with(self._user, self._changes)
        return not self._is_deactivated(user) and _auth_hash(user) == self._auth_hash

    def _is_deactivated(self, user: Any) -> bool:
        return self._was_active and not getattr(user, "is_active", True)

    @staticmethod
    def _with(user: Any, fields: Data) -> Any:
        """A copy, which keeps what middleware and hooks have set on it, but nothing cached."""
        user = copy.copy(user)
        user._state.fields_cache = {}
        for name in list(vars(user)):
            member = getattr(type(user), name, None)
            is_cached = isinstance(member, functional.cached_property | functools.cached_property)
            if is_cached or name.endswith("_cache"):
                del vars(user)[name]
        vars(user).update(fields)
        return user


def check(logins: Collection[Login]) -> None:
    by_tenant = defaultdict(list)
    for login in logins:
        by_tenant[login.tenant].append(login)
    for tenant, own in by_tenant.items():
        with ExitStack() as stack:
            try:
                stack.enter_context(conf.tenancy.use(tenant))
            except AgentsError:  # It is gone, and its users with it.
                for login in own:
                    login.has_ended = True
            else:
                _check(own)


def _check(logins: Collection[Login]) -> None:
    began = monotonic()
    sessions = {
        (store, key): data
        for store, keys in _grouped(login.session for login in logins)
        for key, data in _load_sessions(store, keys).items()
    }
    rows = {
        (table, pk): fields
        for table, pks in _grouped(login.row for login in logins)
        for pk, fields in _load_users(table, pks).items()
    }
    tokens = revocations.tokens(list({key for login in logins for key in login.revocation_keys}))
    for login in logins:
        session = sessions[login.session] if login.session else {}
        row = rows.get(login.row) if login.row else None
        try:
            if isinstance(row, Exception):
                raise row
            if not login.has_ended:
                login.update(session, row, tokens)
        except Exception:  # The user model's own code, which must not end the other logins.
            logger.exception("The login of a client of %s cannot be checked", login.address)
            login.has_failed = login.has_ended = True
        login.checked_at = began


def _grouped(pairs: Iterator[tuple[Any, Any] | None]) -> Iterator[tuple[Any, Sequence[Any]]]:
    groups = defaultdict(list)
    for source, key in set(filter(None, pairs)):
        groups[source].append(key)
    return ((source, some) for source, keys in groups.items() for some in chunks(keys))


def _load_sessions(store: Any, keys: Sequence[str]) -> dict[str, Data]:
    found: dict[str, Data] = {}
    if issubclass(store, db.SessionStore):
        live = store.get_model_class().objects.filter(expire_date__gt=timezone.now())
        rows = live.filter(session_key__in=keys).values_list("session_key", "session_data")
        decode = store().decode
        found = {key: decode(encoded) for key, encoded in rows}
    elif issubclass(store, cache.SessionStore):
        by_name = {store(key).cache_key: key for key in keys}
        cached = caches[settings.SESSION_CACHE_ALIAS].get_many(by_name)
        found = {by_name[name]: data for name, data in cached.items()}
    # With `cached_db` the table decides, since each process may have a cache of its own.
    load = db.SessionStore.load if store.load is cached_db.SessionStore.load else store.load
    return {key: found[key] if key in found else load(store(key)) for key in keys}


def _load_users(table: Any, pks: Sequence[Any]) -> dict[Any, Data | Exception]:
    model, alias = table
    try:
        rows = model._base_manager.using(alias).filter(pk__in=pks).values()
        return {fields[model._meta.pk.attname]: fields for fields in rows}
    except Error:
        raise
    except Exception as error:  # A field cannot read somebody's value.
        if not (half := len(pks) // 2):
            return {pks[0]: error}
    return _load_users(table, pks[:half]) | _load_users(table, pks[half:])


def _differ(old: Any, new: Any) -> bool:
    """A field may give what `==` cannot judge: an array, NaN, or an object with no `__eq__`."""
    with suppress(Exception):
        if old == new:
            return False
    with suppress(Exception):
        return pickle.dumps(old) != pickle.dumps(new)
    return True


def _auth_hash(user: Any) -> str | None:
    return user.get_session_auth_hash() if hasattr(user, "get_session_auth_hash") else None
