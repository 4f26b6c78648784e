"""What each compiled statement must do, in Django's public ORM, and a check that it does.

The compiled statements use private parts of Django, which a new version may change.
"""

from collections import Counter
from functools import partial

from django.db import connection, transaction
from django.db.models import Exists, QuerySet

from django_agents.database.compiled import statements
from django_agents.database.compiled.queries import Prepared


def plain_rows(query, calls, limit):
    return [row for arguments in calls for row in query._build(*arguments)[:limit]]


def plain_insert_all(rows, *, unique=(), update=()):
    if not rows:
        return
    model = type(rows[0])._meta.concrete_model
    copies = [model(**{f.attname: vars(row)[f.attname] for f in _written(model)}) for row in rows]
    has_target = connection.features.supports_update_conflicts_with_target
    QuerySet(model).bulk_create(
        copies,
        update_conflicts=bool(update),
        update_fields=update,
        unique_fields=unique if has_target else None,
    )


def plain_insert_if(row, guard, matching):
    if connection.vendor == "postgresql" and _matching(guard, matching).exists():
        plain_insert_all([row])


def plain_update_unless(model, matching, columns, found):
    rivals = [~Exists(query._build(*arguments)) for query, arguments in found]
    _matching(model, matching).filter(*rivals).update(**columns)


PLAIN = {
    "insert": lambda row: plain_insert_all([row]),
    "insert_all": plain_insert_all,
    "insert_if": plain_insert_if,
    "update": lambda model, ids, columns: QuerySet(model).filter(pk__in=ids).update(**columns),
    "update_unless": plain_update_unless,
    "delete": lambda model, ids: QuerySet(model).filter(pk__in=ids).delete(),
}


def _matching(model, matching):
    lists = {name: one if isinstance(one, tuple) else [one] for name, one in matching.items()}
    return QuerySet(model).filter(**{f"{name}__in": values for name, values in lists.items()})


def _written(model):
    return [field for field in model._meta.concrete_fields if field is not model._meta.auto_field]


def _table(model):
    """Without the keys that the database draws, which a rollback does not give back."""
    names = [field.attname for field in _written(model._meta.concrete_model)]
    return list(QuerySet(model).order_by("pk").values_list(*names))


def _comparable(row):
    if not hasattr(row, "_state"):
        return row
    return type(row), {name: value for name, value in vars(row).items() if name != "_state"}


class Oracle:
    """Makes each compiled statement in both ways. It needs a transaction, to take one back."""

    def __init__(self, monkeypatch):
        self.checked = Counter()
        self.differences = []  # Not raised, since the app would catch that.
        ask = Prepared._ask
        monkeypatch.setattr(Prepared, "_ask", lambda *given: self._read(ask, *given))
        for name in PLAIN:
            monkeypatch.setattr(
                statements, name, partial(self._write, name, vars(statements)[name])
            )

    def _compare(self, what, compiled, plain):
        self.checked[what] += bool(plain)
        if compiled != plain:
            self.differences.append((what, compiled, plain))

    def _read(self, ask, query, calls, limit, *rest):
        future = ask(query, calls, limit, *rest)
        compiled = [_comparable(row) for row in future.get()]
        plain = [_comparable(row) for row in plain_rows(query, calls, limit)]
        if not query._build(*calls[0]).ordered:
            compiled, plain = sorted(compiled, key=repr), sorted(plain, key=repr)
        self._compare(query, compiled, plain)
        return future

    def _write(self, name, compiled, first, *arguments, **options):
        subject = first[0] if isinstance(first, list) and first else first
        if isinstance(subject, list | tuple):
            return compiled(first, *arguments, **options)
        model = subject if isinstance(subject, type) else type(subject)
        with transaction.atomic():
            PLAIN[name](first, *arguments, **options)
            wanted = _table(model)
            transaction.set_rollback(True)
        result = compiled(first, *arguments, **options)
        self._compare(name, _table(model), wanted)
        return result
