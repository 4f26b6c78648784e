"""What all of the app's tables share."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, wraps
from typing import Any, ClassVar, Self, TypeVar, cast

from django.db import connections, models, router
from django.db.models.base import ModelState
from django.db.models.signals import class_prepared
from django.utils.translation import gettext_lazy as _

from django_agents.core import plain_json, values
from django_agents.core.address import Address
from django_agents.core.errors import InvalidArgument
from django_agents.database.compiled import statements
from django_agents.database.dialects import dialect_of
from django_agents.database.fields import ExactTextField
from django_agents.database.querysets import CHUNK, chunks
from django_agents.database.readable import Readable
from django_agents.database.routing import alias, connection

M = TypeVar("M", bound=models.Model)
F = TypeVar("F", bound=Callable[..., Any])


class Rows(models.QuerySet[M]):
    @property
    def db(self) -> str:
        own: Any = self
        instance = own._hints.get("instance")  # Of a related manager.
        is_ours = isinstance(instance, Table)
        return own._db or (instance._state.db if is_ours else None) or alias()

    def locked(self, *, skip: bool = False) -> "Rows[M]":
        return self.select_for_update(skip_locked=skip)

    def erase(self) -> int:
        """Delete without loading the rows or following their relations."""
        if dialect_of(connection()).delete_locks_neighbours:
            ids = list(self.values_list("pk", flat=True))
            for some in chunks(ids):
                statements.delete(self.model, some)
            return len(ids)
        count: int = self._raw_delete(self.db) or 0  # None, if the filter can match nothing.
        return count

    erase.alters_data = True  # type: ignore[attr-defined]

    def insert(self, row: M) -> None:
        statements.insert(row)

    def insert_all(self, rows: Sequence[M]) -> None:
        statements.insert_all(rows)

    def erase_ids(self, ids: Collection[Any]) -> None:
        """Delete by primary key alone. On MySQL, any other DELETE may wait for unrelated rows."""
        statements.delete(self.model, ids)

    def id_pages(self, size: int = CHUNK) -> Iterator[list[int]]:
        """The primary keys, a page at a time, in constant memory. Rows may be deleted meanwhile."""
        ids = self.order_by("pk").values_list("pk", flat=True)
        page = list(ids[:size])
        while page:
            yield page
            page = list(ids.filter(pk__gt=page[-1])[:size]) if len(page) == size else []

    def upsert(self, rows: Iterable[M], *, unique: Sequence[str], update: Sequence[str]) -> None:
        """Insert `rows`, or update those that exist. Either way they end up locked."""
        statements.insert_all(list(rows), unique=unique, update=update)


class WorkRows(Rows[M]):
    """Rows of `AgentsWork` that users are given. `_remove` decides what `delete` may take."""

    def of(self, address: Address) -> Self:
        return self.filter(**owned_by(address))

    def delete(self) -> tuple[int, dict[str, int]]:
        if not _is_own(self.db):
            raise _elsewhere(self.db)
        count = self._remove()
        return count, {self.model._meta.label: count}

    delete.queryset_only = True  # type: ignore[attr-defined]

    def _remove(self) -> int:
        raise NotImplementedError


class Table(models.Model):
    objects = Rows.as_manager()

    class Meta:
        abstract = True
        base_manager_name = "objects"
        default_permissions: ClassVar[Sequence[str]] = ()

    @classmethod
    def unsaved(cls, **columns: Any) -> Self:
        """As the constructor, by column names only, in a fraction of its time."""
        row = cls.__new__(cls)
        row._state = ModelState()
        vars(row).update(_defaults(cls), **columns)
        return row


def _refuse_unreadable_rows(sender: type[models.Model], **_: Any) -> None:
    """Have the database refuse a wrong type or an unknown choice, whoever writes it."""
    meta = sender._meta
    if not issubclass(sender, Table) or meta.proxy:
        return
    check = Readable(name=f"agents_{meta.model_name}_readable")
    meta.constraints = meta.original_attrs["constraints"] = [*meta.constraints, check]


class_prepared.connect(_refuse_unreadable_rows)


@cache
def _defaults(model: type[models.Model]) -> dict[str, Any]:
    return {field.attname: field.get_default() for field in model._meta.concrete_fields}


class AgentsWork(Table):
    """A row that may belong to an agent instance."""

    created_at: Any
    agent_label = ExactTextField(max_length=100, default="")
    agent_name = ExactTextField(max_length=200, default="")

    class Meta(Table.Meta):
        abstract = True

    @property
    def address(self) -> Address | None:
        return Address(self.agent_label, self.agent_name) if self.agent_label else None

    def check_database(self) -> None:
        """Refuse a row from another database, unless that is a replica of the app's."""
        name = self._state.db
        if name is None or _is_own(name):
            return
        same: Rows[Any] = Rows(type(self)).filter(pk=self.pk, created_at=self.created_at)
        own = same.only("pk").first()
        if own is None or not router.allow_relation(self, own):
            raise _elsewhere(name)


def control(method: F) -> F:
    """For a public method that acts on the app's database by its row's primary key."""

    @wraps(method)
    def checked(row: AgentsWork, /, *args: Any, **kwargs: Any) -> Any:
        row.check_database()
        return method(row, *args, **kwargs)

    # A template calls what it is given: `{{ run.terminate }}` must not end the run.
    checked.alters_data = True  # type: ignore[attr-defined]
    return cast(F, checked)


def _is_own(name: str) -> bool:
    return alias() in (name, connections.settings[name]["TEST"]["MIRROR"])


def _elsewhere(name: str) -> InvalidArgument:
    return InvalidArgument(
        f'This comes from the database "{name}", but the app runs on "{alias()}", where the same '
        "id may be other work. Use the settings of the project that runs on that database."
    )


def owned_by(address: Address | None) -> dict[str, Any]:
    """The columns of `AgentsWork`, to filter or create with."""
    label, name = address or ("", "")
    return {"agent_label": label, "agent_name": name}


def link(to: str, related_name: str, **options: Any) -> Any:
    """A foreign key with no constraint, whose check would lock the row that it points to.

    The app deletes dependent rows itself, and each table names the indexes it needs.
    """
    return models.ForeignKey(
        to, models.DO_NOTHING, related_name, db_constraint=False, db_index=False, **options
    )


class Job(AgentsWork):
    """What runs and fibers share: they take a payload, show progress and end with a result."""

    kind: ClassVar[str]  # As frames name it.
    status: Any

    queue = ExactTextField(_("queue"), max_length=200, default="default")
    priority = models.SmallIntegerField(_("priority"), default=0)
    encoded_payload = models.TextField(default="null")
    encoded_result = models.TextField(default="null")
    encoded_progress = models.TextField(default="null")
    encoded_headers = models.TextField(default="")
    error = models.TextField(_("error"), null=True)
    traceback = models.TextField(_("traceback"), default="")
    created_at = models.DateTimeField(_("created"))
    finished_at = models.DateTimeField(_("finished"), null=True)

    class Meta(AgentsWork.Meta):
        abstract = True
        default_permissions = ("view", "change", "delete")

    @property
    def public_id(self) -> int | str:
        """What clients know it by."""
        return int(self.pk or 0)

    @property
    def payload(self) -> Any:
        return values.decode(self.encoded_payload)

    @property
    def result(self) -> Any:
        return values.decode(self.encoded_result)

    @property
    def progress(self) -> Any:
        return plain_json.decode(self.encoded_progress)

    @property
    def is_finished(self) -> bool:
        return self.finished_at is not None


def lock_ids(jobs: "models.QuerySet[Any]") -> list[int]:
    """Lock these runs or fibers, in the order of their keys, and return the keys."""
    # Asked for no more than an index holds, MySQL 8 may scan it, and wait for each row it passes.
    return [pk for pk, _ in jobs.order_by("pk").select_for_update().values_list("pk", "priority")]


# The columns that can be large. Lists leave them out.
BULKY = ("encoded_payload", "encoded_result", "traceback")
