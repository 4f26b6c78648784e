"""The files that voters attach. A value names each by its path in the storage."""

import io
from collections.abc import Collection
from contextlib import ExitStack, suppress
from functools import cached_property
from hashlib import sha256
from mimetypes import guess_type
from pathlib import PurePosixPath
from typing import Any

from django.conf import settings
from django.core.files import File
from django.core.files.storage import Storage, storages
from django.db import transaction
from django.utils.crypto import salted_hmac
from django.utils.text import get_valid_filename

from django_agents.core.conf import conf
from django_agents.core.errors import AgentsError, UnreadableValue
from django_agents.database.routing import alias
from django_agents.workflows.approvals.models import VOTES, Approval, ApprovalEntry

FOLDER = "django_agents/approvals"
STORAGE_ALIAS = "django_agents"
LONGEST_STEM, LONGEST_SUFFIX = 50, 10  # At four bytes each, within a file system's 255.


def storage() -> Storage:
    return storages[STORAGE_ALIAS if STORAGE_ALIAS in settings.STORAGES else "default"]


def name_of(path: str) -> str:
    return PurePosixPath(path).name


def token_of(path: str) -> str:
    return PurePosixPath(path).parent.name


def several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def paths_in(approval: Approval, value: Any) -> list[str]:
    folder = f"{FOLDER}/{approval.pk}/"
    return [one for one in several(value) if isinstance(one, str) and one.startswith(folder)]


class Attachment(File):  # type: ignore[type-arg]
    """An earlier voter's file, as the form's code and widget expect an initial one."""

    url = ""

    def __init__(self, path: str) -> None:
        self.path, self.name = path, name_of(path)
        self.content_type = guess_type(self.name)[0]

    @cached_property
    def size(self) -> int:
        return storage().size(self.path)

    @cached_property
    def file(self) -> io.BytesIO:  # type: ignore[override]
        with storage().open(self.path) as stored:
            return io.BytesIO(stored.read())


def attachments(approval: Approval, value: Any) -> Any:
    kept = [Attachment(path) for path in paths_in(approval, value)]
    return (kept if isinstance(value, list) else kept[0]) if kept else value


def as_paths(value: Any) -> Any:
    if isinstance(value, list):
        return [as_paths(one) for one in value]
    return value.path if isinstance(value, Attachment) else value


class Uploads:
    """The new files of one vote. They reach the storage only if the vote is recorded."""

    def __init__(self, approval: Approval) -> None:
        self._approval = approval
        self._paths: dict[File[Any], str] = {}

    def as_paths(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.as_paths(one) for one in value]
        if isinstance(value, Attachment) or not isinstance(value, File):
            return as_paths(value)
        if value not in self._paths:
            self._paths[value] = self._path_for(value)
        return self._paths[value]

    def save(self) -> list[str]:
        """A storage may choose other names, so ask for the paths again."""
        for file, path in self._paths.items():
            if not storage().exists(path):
                file.seek(0)
                self._paths[file] = storage().save(path, file)
        return list(self._paths.values())

    def _path_for(self, file: "File[Any]") -> str:
        """The same for a file that is sent twice. It cannot be guessed, if a storage is public."""
        given = PurePosixPath(file.name or "")
        stem = get_valid_filename(f"_{given.stem}")[1:].strip(".")[:LONGEST_STEM] or "file"
        name = get_valid_filename(stem + given.suffix[:LONGEST_SUFFIX])
        content = sha256()
        for chunk in file.chunks():
            content.update(chunk)
        facts = f"{self._approval.pk} {name} {content.hexdigest()}"
        token = salted_hmac(FOLDER, facts, algorithm="sha256").hexdigest()[:32]
        return f"{FOLDER}/{self._approval.pk}/{token}/{name}"


def kept_for(approval_ids: Collection[int]) -> set[str]:
    entries = ApprovalEntry.all_tenants.filter(approval_id__in=approval_ids, action__in=VOTES)
    paths: set[str] = set()
    for entry in entries.filter(encoded_facts__contains=FOLDER).only("encoded_facts"):
        with suppress(UnreadableValue):
            paths.update(entry.facts.get("files", ()))
    return paths


def delete_after_commit(approval_ids: Collection[int], tenant: str) -> None:
    def delete() -> None:
        with ExitStack() as stack:
            with suppress(
                AgentsError
            ):  # The tenant is gone, but its files may be in a shared place.
                stack.enter_context(conf.tenancy.within(tenant))
            for path in paths:
                storage().delete(path)

    if paths := kept_for(approval_ids):
        transaction.on_commit(delete, alias(), robust=True)
