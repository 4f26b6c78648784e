"""The bank's tables. None has a unique constraint, so the database hides no duplicate.

They belong to no installed app, so that other tests do not pay for creating and flushing them.
"""

from django.db import connection, models

ACCOUNTS = range(1, 201)
OPENING_BALANCE = 1_000_000


class Table(models.Model):
    id = models.BigAutoField(primary_key=True)

    class Meta:
        abstract = True
        app_label = "chaos"

    def __str__(self):
        fields = self._meta.concrete_fields
        values = ", ".join(f"{field.name}={getattr(self, field.attname)}" for field in fields)
        return f"{type(self).__name__}({values})"


class Account(Table):
    balance = models.BigIntegerField()


class Order(Table):
    """Work that was accepted. It is written in the transaction that starts the work."""

    reference = models.CharField(max_length=32, db_index=True)
    kind = models.CharField(max_length=20)  # "transfer", "payroll", "callbacks", "calls" or a deal
    branch = models.CharField(max_length=50)
    plan = models.JSONField()
    units = models.IntegerField()
    owes_event = models.BooleanField(default=False, db_index=True)


class Entry(Table):
    """One change of a balance. It is written in the transaction that makes the change."""

    reference = models.CharField(max_length=32)
    leg = models.CharField(max_length=30)
    account = models.IntegerField()
    amount = models.IntegerField()
    quote = models.CharField(max_length=32, default="")


class Act(Table):
    """A decision, a delegation, an event or a termination that the app accepted from a clerk."""

    reference = models.CharField(max_length=32)
    action = models.CharField(max_length=20)


class Start(Table):
    """The beginning of one execution of a callback, hook or tick."""

    execution = models.CharField(max_length=32)
    branch = models.CharField(max_length=50)
    method = models.CharField(max_length=30)
    reference = models.CharField(max_length=200, default="")
    number = models.IntegerField(default=0)
    key = models.CharField(max_length=64)
    scheduled_for = models.DateTimeField()
    cause = models.CharField(max_length=10, default="")  # The engine's reason for another try.
    pid = models.IntegerField()
    at = models.DateTimeField()


class Visit(Table):
    """An execution enters or leaves its branch. Written through the fence, in commit order."""

    execution = models.CharField(max_length=32)
    branch = models.CharField(max_length=50)
    is_leaving = models.BooleanField()


class Call(Table):
    """An execution enters or leaves a line to another bank. Written through the fence."""

    execution = models.CharField(max_length=32)
    line = models.CharField(max_length=20)
    reference = models.CharField(max_length=32, default="")
    number = models.IntegerField(default=0)
    is_leaving = models.BooleanField()
    at = models.DateTimeField()  # When the execution began.


class Request(Table):
    """One `enqueue` of a unique task. It is written in the same transaction."""

    ledger = models.CharField(max_length=20)
    result_id = models.CharField(max_length=100)
    unfinished = models.IntegerField()  # The ledger's tasks, counted just after the call.


class Fault(Table):
    """A fault that hit, the processes that it may have harmed, and when it was over."""

    kind = models.CharField(max_length=30)
    pids = models.JSONField()
    was_noticed = models.BooleanField(default=True)  # False if a silent connection stayed open.
    at = models.DateTimeField()


TABLES = [Account, Order, Entry, Act, Start, Visit, Call, Request, Fault]


def create():
    with connection.schema_editor() as editor:
        for table in TABLES:
            editor.create_model(table)
    Account.objects.bulk_create(Account(id=id, balance=OPENING_BALANCE) for id in ACCOUNTS)


def drop():
    with connection.schema_editor() as editor:
        for table in TABLES:
            editor.delete_model(table)
