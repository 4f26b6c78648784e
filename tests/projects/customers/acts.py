"""What the tests do inside a request, and so inside its tenant: `/act/<function>/`."""

import json
from datetime import timedelta

from django.contrib.auth.models import Group, User
from django.contrib.contenttypes.models import ContentType
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.http import JsonResponse, StreamingHttpResponse
from django.utils import timezone
from django.views.decorators.csrf import csrf_exempt
from django.views.generic import ListView
from django_tenants.utils import schema_context, schema_rename, tenant_context

from django_agents import AgentsError
from django_agents.models import Approval, ApprovalEntry, Schedule, WorkflowRun
from django_agents.operations import api as operations
from django_agents.schedules import api as schedules

from . import agents
from .agents import Isolated, Probe
from .models import Client, Sighting


@csrf_exempt
def view(request, name):
    try:
        return JsonResponse(globals()[name](*json.loads(request.body)), safe=False)
    except AgentsError as error:
        return JsonResponse(f"{type(error).__name__}: {error}", safe=False)


async def pending_in_an_async_view(request):
    pending = Approval.objects.filter(status="pending")
    return JsonResponse([one.title async for one in pending], safe=False)


async def listen(request):
    async def lines():
        async for frame in Probe("listened").listen(request=request):
            yield json.dumps(frame) + "\n"

    return StreamingHttpResponse(lines())


def add_tenant(name, password):
    """Each has the same usernames and keys, for other people."""
    tenant = Client(schema_name=name)
    tenant.save(verbosity=0)
    tenant.domains.create(domain=f"{name}.localhost")
    with tenant_context(tenant):
        User.objects.create_superuser("admin", f"admin@{name}.example", password)
        clerk = User.objects.create_user("clerk", f"clerk@{name}.example", password, is_staff=True)
        clerk.groups.add(Group.objects.get_or_create(name="Finance")[0])
        User.objects.create_user("deputy", f"deputy@{name}.example", password)
        if name != "public":
            ContentType.objects.filter(model="sighting").delete()
            ContentType.objects.create(pk=1000 + tenant.pk, app_label="customers", model="sighting")


def delete_tenant(name):
    Client.objects.get(schema_name=name).delete()


def rename_tenant(name, new_name):
    schema_rename(Client.objects.get(schema_name=name), new_name)


def rename_only_the_schema(name, new_name):
    with connection.cursor() as cursor:
        cursor.execute(f"ALTER SCHEMA {name} RENAME TO {new_name}")


def sightings(batch):
    return list(Sighting.objects.filter(batch=batch).values_list("what", "schemas"))


def start_everything(batch):
    probe = Probe(batch)
    for callback in (probe.callback, probe.async_callback, probe.failing):
        probe.queue(callback, batch)
    probe.queue_many(probe.sight, [[batch, "one of many"]])
    probe.schedule_every(1, probe.tick, batch)
    probe.spawn_fiber(probe.fiber, batch)
    Isolated(batch).queue("callback", batch)
    agents.plain_task.enqueue(batch)
    agents.async_task.enqueue(batch)
    for workflow in (agents.Plain, agents.Async, agents.Undone):
        probe.run_workflow(workflow, batch)


def start_built(batch):
    built = agents.Built(batch)
    built.queue(built.callback)
    built.spawn_fiber(built.fiber, None)
    built.run_workflow(agents.BuiltFlow, None)


def schedule_daily(batch):
    return Probe(batch).schedule_every("1 day", "follow_up", batch).pk


def status_of_schedule(pk):
    return Schedule.objects.get(pk=pk).status


def queue(name, callback, payloads):
    return Probe(name).queue_many(callback, payloads)


def queue_in(schema, batch):
    with schema_context(schema):
        Probe(batch).queue("follow_up", batch)


def schedule(batch):
    return Probe(batch).schedule("1 day", "follow_up", batch).pk


def run_now(pk):
    schedules.run_now(Schedule.objects.get(pk=pk))


def stored_schedule(pk):
    with connection.cursor() as cursor:
        cursor.execute("SELECT row_to_json(a) FROM django_agents_alarm a WHERE id = %s", [pk])
        return cursor.fetchone()[0]


def enqueue_unique():
    return agents.unique_task.using(run_after=timezone.now() + timedelta(days=1)).enqueue().id


def start(workflow, payload, name="shared", workflow_id=None):
    return Probe(name).run_workflow(getattr(agents, workflow), payload, workflow_id=workflow_id).pk


def status_of_run(pk):
    return WorkflowRun.objects.get(pk=pk).status


def terminate(pk):
    WorkflowRun.objects.get(pk=pk).terminate()


def retry_in_bulk(pks):
    """As the admin does with a large selection."""
    admin = User.objects.get(username="admin")
    selected = operations.select("workflowrun", "retry", admin, pks, timezone.now())
    operations.start(selected.pk, {"reopens": False}, "Retried", "default")


def approval(title):
    return Approval.all_tenants.filter(title=title).values("pk", "status").first()


def seen_by_the_api(title):
    asked = Approval.all_tenants.get(title=title)
    clerk = User.objects.get(username="clerk")
    return [
        Approval.objects.filter(title=title).exists(),
        asked in Approval.objects.for_user(clerk).pending(),
        asked in asked.run.pending_approvals,
        asked == asked.run.pending_approval,
        ApprovalEntry.objects.filter(approval=asked).exists(),
        asked in ListView(model=Approval).get_queryset(),
        asked in asked.run.approvals.all(),
        asked.entries.exists(),
    ]


def escalated_to(title):
    return [one.to for one in ApprovalEntry.objects.filter(approval__title=title) if one.to]


def subject_of(title):
    return Approval.all_tenants.get(title=title).subject.email


def attach_receipt(title):
    receipt = SimpleUploadedFile(f"{title}.txt", b"Paid")
    admin = User.objects.get(username="admin")
    Approval.objects.get(title=title).approve(by=admin, metadata={"file": receipt})


def delete_with_run(title):
    Approval.all_tenants.get(title=title).run.delete()
    Approval.all_tenants.filter(title=title).delete()


def act_on(title, verb):
    clerk, deputy = (User.objects.get(username=name) for name in ("clerk", "deputy"))
    more = {"comment": {"text": "Why?"}, "delegate": {"to": deputy}}.get(verb, {})
    getattr(Approval.all_tenants.get(title=title), verb)(by=clerk, **more)


def deactivate(username):
    User.objects.filter(username=username).update(is_active=False)


def disconnect(name, username):
    Probe(name).disconnect(User.objects.get(username=username))
