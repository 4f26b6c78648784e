"""django-tenants, set up as in docs/tenants.md. Every tenant has an "admin" and a "clerk"."""

import json
import re
import shutil
import socket
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from django_agents.admin.links import token_of
from django_agents.core.address import Address
from tests.package.reader import PASSWORD
from tests.projects.visitor import Visitor, take_a_refund_through_approval
from tests.support.processes import REPOSITORY
from tests.support.waiting import PATIENCE, wait_until

GUIDE = (REPOSITORY / "docs/tenants.md").read_text()
SET_UP, PATTERN, MEMBERS = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
SCHEMAS = ["acme", "globex", "public"]
INBOXES = ["/approvals/", "/approvals/?show=all", "/admin/django_agents/approval/?status=all"]
EXPORTS = ["/approvals/export/?since=", "/admin/django_agents/approval/export/?since="]
ASYNC = ["async callback", "async task", "async step", "awaited step"]
EVERYTHING = {
    *("callback", "follow-up", "async follow-up", "one of many", "tick", "second tick"),
    *("on_error", "hook", "fiber", "isolated", "task", "run", "step", "atomic", "item", "undo"),
    *("branch", "child of a branch", "async run", "step of an async run", "child of an async run"),
    *(kind + place for kind in ASYNC for place in ("", " on the loop", " in a thread")),
}


class Site(Visitor):
    """Someone on one tenant's domain."""

    def __init__(self, project, schema):
        super().__init__(project.url, headers={"Host": f"{schema}.localhost"})
        self.port, self.schema = project.port, schema

    def act(self, name, *arguments):
        return self.post(f"/act/{name}/", json=arguments).raise_for_status().json()

    def wait_for_sightings(self, batch, *kinds):
        """By kind of work, the schemas in which it was seen."""
        found = {}

        def has_all():
            for kind, schemas in self.act("sightings", batch):
                found.setdefault(kind, set()).update(schemas.split())
            return found.keys() >= set(kinds)

        wait_until(has_all, describe=lambda: set(kinds) - found.keys())
        return found

    def ask(self, name="shared"):
        """The title of a new request to the group Finance, and its id."""
        self.act("start", "Ask", title := unique(), name)
        return title, wait_until(lambda: self.act("approval", title))["pk"]

    @contextmanager
    def socket(self, name):
        cookies = "; ".join(f"{key}={value}" for key, value in self.cookies.items())
        with (
            socket.create_connection(("127.0.0.1", self.port)) as raw,
            connect(
                f"ws://{self.schema}.localhost/agents/probe/{name}",
                sock=raw,
                additional_headers={"Cookie": cookies},
            ) as opened,
        ):
            yield opened


def unique():
    return uuid.uuid4().hex


def frames(opened):
    while True:
        yield json.loads(opened.recv(PATIENCE))


def call(opened, method, *args):
    opened.send(json.dumps({"type": "rpc", "id": "1", "method": method, "args": args}))
    return next(frame for frame in frames(opened) if frame["type"] == "rpc")["result"]


def close_code(opened):
    with pytest.raises(ConnectionClosed) as closed:
        list(frames(opened))
    return closed.value.rcvd.code


def mail_about(project, title):
    """By recipient, the link in each message."""
    texts = [file.read_text().replace("=\n", "") for file in project.folder.glob("mail/*")]
    messages = [one for text in texts for one in text.split("-" * 79) if title in one]
    return {
        re.search(r"^To: (.*)", one, re.M)[1]: re.search(r"http\S+", one)[0] for one in messages
    }


@pytest.fixture(scope="module")
def project(new_project, postgresql):
    project = new_project("daphne", "psycopg[binary]", extras="tenants,tasks,prometheus,test")
    project.startproject(postgresql)
    shutil.copytree(Path(__file__).with_name("customers"), project.folder / "customers")
    project.configure(SET_UP)
    project.configure(
        """
        import os
        ALLOWED_HOSTS = [".localhost"]
        LOGIN_URL = "/admin/login/"
        PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
        to_files = "django.core.mail.backends.filebased.EmailBackend"
        if "MAILERS" in globals():
            MAILERS["default"] = {"BACKEND": to_files, "OPTIONS": {"file_path": BASE_DIR / "mail"}}
        else:
            EMAIL_BACKEND, EMAIL_FILE_PATH = to_files, BASE_DIR / "mail"
        TASKS = {"default": {"BACKEND": "django_agents.tasks.Backend"}}
        MEDIA_ROOT = BASE_DIR / "media"
        STORAGES = {
            "default": {"BACKEND": "django_tenants.files.storage.TenantFileSystemStorage"},
            "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
        }
        exec(os.environ.get("MORE_SETTINGS", ""))
        """
    )
    project.append(
        "config/urls.py",
        """
        from customers import acts
        from django_agents.contrib.prometheus import metrics
        urlpatterns += [
            path("", include("django_agents.urls")),
            path("metrics/", metrics),
            path("act/<name>/", acts.view),
            path("pending/", acts.pending_in_an_async_view),
            path("listen/", acts.listen),
        ]
        """,
    )
    project.append(
        "config/asgi.py",
        """
        from django_agents import routing
        application = routing.application(application)
        """,
    )
    project.manage("makemigrations", "customers")
    project.manage("migrate")
    project.shell(
        f"""
        from customers.acts import add_tenant
        for name in {SCHEMAS!r}:
            add_tenant(name, {PASSWORD!r})
        """
    )
    project.serve(
        "daphne", "--bind", "127.0.0.1", "--port", project.port, "config.asgi:application"
    )
    return project


@pytest.fixture
def site(project):
    with ExitStack() as stack:

        def site(schema, username=None):
            opened = stack.enter_context(Site(project, schema))
            if username:
                opened.log_in(username)
            return opened

        yield site


@pytest.fixture(params=[True, False], ids=["limited SET calls", "a SET for each statement"])
def start_worker(project, request):
    """With each of the two ways in which django-tenants sets the search path."""

    def start_worker(*arguments):
        env = {"MORE_SETTINGS": f"TENANT_LIMIT_SET_CALLS = {request.param}"}
        worker = project.start("python", "manage.py", "runagents", *arguments, env=env)
        worker.wait_for_output("started")
        return worker

    return start_worker


class TestWork:
    def test_of_every_kind_runs_where_it_was_started(self, site, start_worker):
        batches = {schema: unique() for schema in SCHEMAS}
        for schema, batch in batches.items():
            site(schema).act("start_everything", batch)
        # So few that they keep moving between threads, and so between tenants.
        start_worker("--max-connections", "7")
        for schema, batch in batches.items():
            found = site(schema).wait_for_sightings(batch, *EVERYTHING)
            assert found == {kind: {schema} for kind in EVERYTHING}

    def test_leaves_its_schema_to_no_other(self, site, start_worker):
        batch, expected = unique(), {}
        for how in ("set_schema", "without public", "sql"):
            for schema in ("acme", "public"):
                site(schema).act("queue", batch, "stray", [how])
                site(schema).act("queue", batch, "sight", [[batch, f"{schema} after {how}"]])
                expected[f"{schema} after {how}"] = {schema}
        worker = start_worker("--threads", "1")
        assert site("public").wait_for_sightings(batch, *expected) == expected
        assert "does not exist" not in worker.output

    def test_of_all_tenants_shares_a_connection(self, site, start_worker):
        batch = unique()
        for schema in SCHEMAS * 2:
            site(schema).act("queue", batch, "backend", [batch])
        start_worker("--threads", "1")
        public = site("public")
        wait_until(lambda: len(public.act("sightings", batch)) == 6)
        assert list(public.wait_for_sightings(batch).values()) == [set(SCHEMAS)]


class TestWithOneWorker:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def worker(project):
        worker = project.start_worker()
        yield worker
        worker.kill()

    def test_a_refund_is_paid_in_its_tenant(self, project, site):
        take_a_refund_through_approval(project.url, headers={"Host": "acme.localhost"})
        assert site("globex").ledger(7) == []

    @pytest.mark.parametrize("workflow", ["Visiting", "AsyncVisiting"])
    def test_a_step_and_its_undo_follow_the_code_into_another_tenant(self, site, workflow):
        site("acme").act("start", workflow, batch := unique())
        expected = {"there": {"globex"}, "undo": {"globex"}, "child": {"globex"}, "back": {"acme"}}
        assert site("acme").wait_for_sightings(batch, *expected) == expected

    def test_an_agent_and_a_workflow_are_built_in_their_tenant(self, site):
        site("acme").act("start_built", batch := unique())
        expected = {kind: {"acme"} for kind in ("callback", "fiber", "run")}
        assert site("acme").wait_for_sightings(batch, *expected) == expected
        page = f"/admin/django_agents/agentinstance/{token_of(Address('Built', batch))}/change/"
        assert "Initial state" in site("public", "admin").read(page)

    def test_each_tenant_gets_the_recurring_schedule_that_it_asks_for(self, site):
        batch, public = unique(), site("public")
        pks = [site(schema).act("schedule_daily", batch) for schema in SCHEMAS]
        assert [site(schema).act("schedule_daily", batch) for schema in SCHEMAS] == pks
        for pk in pks:
            public.act("run_now", pk)
        wait_until(lambda: len(public.act("sightings", batch)) == 3)
        assert public.wait_for_sightings(batch) == {"follow-up": set(SCHEMAS)}

    def test_an_approvals_subject_and_files_are_found_from_another_schema(self, project, site):
        acme, public = site("acme"), site("public")
        run = acme.act("start", "AskForReceipt", title := unique())
        wait_until(lambda: acme.act("approval", title))
        assert public.act("subject_of", title) == "clerk@acme.example"
        assert acme.act("attach_receipt", title) is None
        [file] = project.folder.glob(f"media/acme/**/{title}.txt")
        wait_until(lambda: acme.act("status_of_run", run) == "complete")
        assert public.act("delete_with_run", title) is None
        assert not file.exists()

    def test_an_escalation_names_the_people_of_the_approvals_tenant(self, site):
        site("acme").act("start", "AskElsewhere", title := unique())
        assert wait_until(lambda: site("globex").act("escalated_to", title)) == [["boss of globex"]]

    def test_a_full_dump_has_every_tenants_approvals(self, project, site):
        title, _ = site("acme").ask()
        assert title in project.manage("dumpdata", "--all", "django_agents.Approval")

    def test_a_schema_can_be_named_without_its_tenant(self, site):
        public = site("public")
        public.act("queue_in", "acme", batch := unique())
        assert public.wait_for_sightings(batch, "follow-up") == {"follow-up": {"acme"}}
        refusal = public.act("queue_in", "acne", batch)
        assert refusal == 'InvalidArgument: No tenant has the schema "acne".'

    def test_tenants_that_run_side_by_side_keep_their_content_types(self, site):
        batch, public = unique(), site("public")
        for schema in SCHEMAS:
            site(schema).act("queue", batch, "content_type", [batch] * 4)
        wait_until(lambda: len(public.act("sightings", batch)) == 12)
        assert public.wait_for_sightings(batch) == {"own": set(SCHEMAS)}

    def test_no_tenant_is_given_anothers_run_or_task(self, site):
        acme, globex, id = site("acme"), site("globex"), unique()
        arguments = ("start", "Child", [id, "child"], "shared", id)
        assert acme.act(*arguments) == acme.act(*arguments)
        assert "belongs to a run with another tenant" in globex.act(*arguments)
        first = acme.act("enqueue_unique")
        assert acme.act("enqueue_unique") == first != globex.act("enqueue_unique")

    def test_the_pattern_of_the_guide_keeps_agents_apart(self, project):
        project.write("pattern.py", PATTERN.replace("Shop", "Branch"))
        printed = project.shell(
            """
            from django.contrib.auth.models import User
            from django_tenants.utils import schema_context
            from pattern import Branch
            with schema_context("acme"):
                (own := Branch.of_tenant("berlin")).set_state(1)
                print(own.can_connect(User(), {}))
            with schema_context("globex"):
                print(own.can_connect(User(), {}), Branch.of_tenant("berlin").get_state())
            """
        )
        assert printed.split() == ["True", "False", "None"]

    def test_the_first_release_does_not_take_a_tenants_work(self, site):
        acme = site("acme")
        assert "delayed+" in acme.act("stored_schedule", acme.act("schedule", unique())).values()

    def test_a_deleted_tenants_work_fails_and_is_not_inherited(self, site):
        public, batch = site("public"), unique()
        public.act("add_tenant", "gone", PASSWORD)
        pk, (title, _) = site("gone").act("schedule_daily", batch), site("gone").ask()
        with site("gone", "clerk").socket(batch) as opened:
            assert call(opened, "who") == ["clerk@gone.example", "gone"]
            public.act("delete_tenant", "gone")
            assert close_code(opened) >= 4000
        public.act("add_tenant", "gone", PASSWORD)
        public.act("run_now", pk)
        words = re.compile(r"Its tenant, customers.Client \d+, has been deleted")
        wait_until(lambda: words.search(str(public.act("stored_schedule", pk))))
        assert public.act("status_of_schedule", pk) == "failed"
        assert public.act("sightings", batch) == []
        assert not any(site("gone").act("seen_by_the_api", title))

    def test_work_waits_for_a_missing_schema_and_follows_a_renamed_one(self, site, worker):
        public, batch = site("public"), unique()
        public.act("add_tenant", "before", PASSWORD)
        pk = site("before").act("schedule", batch)
        public.act("rename_only_the_schema", "before", "away")
        public.act("run_now", pk)
        worker.wait_for_output('The schema "before" does not exist')
        public.act("rename_only_the_schema", "away", "before")
        public.act("rename_tenant", "before", "after")
        public.act("run_now", pk)
        assert public.wait_for_sightings(batch, "follow-up") == {"follow-up": {"after"}}

    @pytest.mark.parametrize("home", ["acme", "public"])
    def test_an_approval_is_seen_only_in_its_tenant(self, site, home):
        title, pk = site(home).ask()
        pages = [f"/approvals/{pk}/", f"/admin/django_agents/approval/{pk}/change/"]
        for schema in SCHEMAS:
            assert site(schema).act("seen_by_the_api", title) == [schema == home] * 8
            for username in ("clerk", "admin"):
                visitor = site(schema, username)
                for path in [*INBOXES, *EXPORTS, *pages, "/pending/"]:
                    response = visitor.get(path)
                    assert not response.is_server_error, path
                    assert (title in response.text) == (schema == home), (schema, path)

    def test_an_approval_is_acted_on_only_in_its_tenant(self, site):
        acme = site("acme", "clerk")
        title, pk = acme.ask()
        for schema in ("globex", "public"):
            other = site(schema, "admin")
            for verb in ("approve", "reject", "comment", "delegate"):
                refusal = other.act("act_on", title, verb)
                assert refusal == f"NotAnApprover: The approval {pk} belongs to another tenant."
            form = {"csrfmiddlewaretoken": other.cookies["csrftoken"], "_approve": ""}
            assert other.post(f"/approvals/{pk}/", data=form).status_code == 404
            admin = "/admin/django_agents/approval"
            assert "no longer exists" in other.post(f"{admin}/{pk}/change/", data=form).text
            in_bulk = other.post(f"{admin}/selection/approve/", data=form | {"ids": f"{pk}:1"})
            assert "no longer yours to decide: 1" in in_bulk.text
        assert acme.act("approval", title)["status"] == "pending"
        acme.submit(f"/approvals/{pk}/", _approve="")
        assert acme.wait_for_sightings(title, "approved") == {"approved": {"acme"}}

    def test_mail_goes_to_the_tenants_people_and_links_to_its_domain(self, project, site):
        for schema, host in [("globex", "globex.localhost"), ("public", "example.com")]:
            title, pk = site(schema).ask()
            wait_until(lambda title=title: mail_about(project, title))
            site(schema).act("act_on", title, "delegate")
            wait_until(lambda title=title: len(mail_about(project, title)) > 1)
            assert mail_about(project, title) == {
                f"{name}@{schema}.example": f"https://{host}/approvals/{pk}/"
                for name in ("clerk", "deputy")
            }

    def test_operators_pages_are_only_in_the_public_schema(self, site):
        names = [
            "agentinstance",
            "fiber",
            "limitrecord",
            "queue",
            "schedule",
            "taskrecord",
            "worker",
        ]
        run = site("acme").act("start", "Ask", unique())
        runs = "/admin/django_agents/workflowrun"
        paths = [f"/admin/django_agents/{name}/" for name in names] + ["/metrics/"]
        paths += [f"{runs}/{end}" for end in ("", "cleanup/", "overview/", "failures/")]
        paths += [f"{runs}/{run}/{end}/" for end in ("change", "history", "terminate")]
        acme, public = site("acme", "admin"), site("public", "admin")
        assert {path: public.get(path).status_code for path in paths} == dict.fromkeys(paths, 200)
        assert {path: acme.get(path).status_code for path in paths} == dict.fromkeys(paths, 404)
        for path in ("/admin/", "/admin/django_agents/", INBOXES[-1]):
            assert set(re.findall(r"/admin/django_agents/(\w+)", acme.read(path))) == {"approval"}

    def test_an_operator_counts_and_controls_the_work_of_tenants(self, site):
        acme, public = site("acme"), site("public", "admin")

        def pending():
            return float(
                re.search(r"^\w+pending_approvals (\S+)", public.read("/metrics/"), re.M)[1]
            )

        run = acme.act("start", "Ask", title := unique())
        wait_until(lambda: acme.act("approval", title))
        own = sum(len(site(schema).get("/pending/").json()) for schema in SCHEMAS)
        assert pending() >= own > len(public.get("/pending/").json())
        public.act("terminate", run)
        assert acme.act("approval", title)["status"] == "cancelled"

        run = acme.act("start", "Flaky", batch := unique())
        wait_until(lambda: acme.act("status_of_run", run) == "errored")
        public.submit(f"/admin/django_agents/workflowrun/{run}/retry/")
        assert acme.wait_for_sightings(batch, "retry") == {"first": {"acme"}, "retry": {"acme"}}

    def test_a_bulk_action_leaves_each_run_in_its_tenant(self, site):
        batches, public = {schema: unique() for schema in SCHEMAS}, site("public")
        runs = [site(schema).act("start", "Flaky", batch) for schema, batch in batches.items()]
        wait_until(lambda: {public.act("status_of_run", run) for run in runs} == {"errored"})
        public.act("retry_in_bulk", runs)
        for schema, batch in batches.items():
            assert public.wait_for_sightings(batch, "retry")["retry"] == {schema}

    def test_a_socket_has_the_user_and_the_schema_of_its_host(self, site):
        for schema in SCHEMAS:
            with site(schema, "clerk").socket(batch := unique()) as opened:
                assert call(opened, "who") == [f"clerk@{schema}.example", schema]
                call(opened, "start", batch)
            assert site(schema).wait_for_sightings(batch, "follow-up") == {"follow-up": {schema}}

    @pytest.mark.parametrize("host", ["globex", "public", "nobody"])
    def test_a_login_opens_no_socket_on_another_host(self, site, host):
        visitor = site("acme", "clerk")
        visitor.schema = host
        with visitor.socket("shared") as opened:
            assert close_code(opened) >= 4000

    @pytest.mark.parametrize("act", [("disconnect", "shared", "admin"), ("deactivate", "admin")])
    def test_access_ends_only_for_the_person_who_is_meant(self, site, act):
        schema = f"t{unique()}"
        site("public").act("add_tenant", schema, PASSWORD)
        with (
            site(schema, "admin").socket("shared") as meant,
            site("acme", "admin").socket("shared") as namesake,
        ):
            call(meant, "who")
            call(namesake, "who")
            site(schema).act(*act)
            assert close_code(meant) >= 4000
            assert call(namesake, "who") == ["admin@acme.example", "acme"]

    @pytest.mark.parametrize("kind", ["socket", "listen"])
    def test_clients_of_a_shared_agent_hear_only_of_their_own_approvals(self, site, kind):
        name, globex = "listened" if kind == "listen" else unique(), site("globex", "clerk")
        site("acme").ask(name)
        earlier, _ = globex.ask(name)
        with ExitStack() as stack:
            if kind == "socket":
                heard = frames(stack.enter_context(globex.socket(name)))
            else:
                response = stack.enter_context(globex.stream("GET", "/listen/"))
                heard = map(json.loads, response.iter_lines())
            titles = (frame["title"] for frame in heard if frame["type"] == "approval_status")
            assert next(titles) == earlier
            site("acme").ask(name)
            site("public").ask(name)
            later, _ = globex.ask(name)
            assert next(titles) == later


class TestSetUp:
    def check(self, project, settings, *arguments, status=1):
        env = {"MORE_SETTINGS": settings}
        return project.manage("check", *arguments, env=env, status=status)

    @pytest.mark.parametrize(
        ("settings", "id"),
        [
            ("TENANT_APPS += ['django_agents']", "E020"),
            ("TENANT_APPS += ['django_agents']; SHARED_APPS.remove('django_agents')", "E020"),
            ("DJANGO_AGENTS = {}", "E021"),
            ("TENANT_APPS.remove('django.contrib.auth')", "E022"),
            ("INSTALLED_APPS.remove('django_tenants')", "E002"),
        ],
    )
    def test_that_would_lose_work_or_mix_approvals_is_refused(self, project, settings, id):
        assert f"django_agents.{id}" in self.check(project, settings)

    def test_without_the_middleware_or_any_workflow_still_starts(self, project):
        project.write("bare/__init__.py", "")
        project.write("bare/urls.py", "urlpatterns = []")
        project.write("bare/models.py", (project.folder / "customers/models.py").read_text())
        settings = (
            "INSTALLED_APPS.remove('shop'); INSTALLED_APPS[1] = 'bare';"
            "TENANT_APPS.remove('shop'); SHARED_APPS[1] = 'bare'; ROOT_URLCONF = 'bare.urls';"
            "TENANT_MODEL, TENANT_DOMAIN_MODEL = 'bare.Client', 'bare.Domain'; DJANGO_AGENTS = {}"
        )
        assert "django_agents.W021" in self.check(project, settings, status=0)

    def test_of_the_guide_passes_in_any_schema(self, project):
        command = ("tenant_command", "check", "--database=default", "--schema=acme")
        assert "no issues" in project.manage(*command)

    def test_with_tables_left_in_a_tenant_is_refused(self, project):
        execute = "from django.db import connection; connection.cursor().execute({!r})".format
        project.shell(execute("CREATE TABLE acme.django_agents_alarm ()"))
        try:
            assert "django_agents.E023" in self.check(project, "", "--database=default")
            assert "django_agents.E023" in project.manage("runagents", status=1)
        finally:
            project.shell(execute("DROP TABLE acme.django_agents_alarm"))

    def test_with_subfolders_and_public_urls_has_mail_link_to_each(self, project, site):
        urls = "[path('ours/', include('django_agents.urls'))]"
        project.write("ours.py", f"from django.urls import include, path\nurlpatterns = {urls}")
        settings = "TENANT_SUBFOLDER_PREFIX = 'clients'; PUBLIC_SCHEMA_URLCONF = 'ours'"
        project.start("python", "manage.py", "runagents", env={"MORE_SETTINGS": settings})
        for schema, folder in [("acme", "clients/acme.localhost"), ("public", "ours")]:
            title, pk = site(schema).ask()
            [link] = wait_until(lambda title=title: mail_about(project, title)).values()
            assert link == f"https://example.com/{folder}/approvals/{pk}/"

    def test_has_a_working_test_kit(self, project):
        assert "Ran 1 test" in project.manage("test", "--noinput", "customers.in_a_tenant")

    def test_with_shared_users_lets_only_members_near_an_approval(self, project, site):
        members = "type(user).objects.filter(email__endswith=f'{tenant.schema_name}.example')"
        project.write("members.py", MEMBERS.replace("tenant.members", members))
        site("public").act("add_tenant", "bare", PASSWORD)
        project.shell(
            """
            from django.contrib.auth.models import Group, User
            from django.db import connection
            for table in connection.introspection.table_names():
                if table.startswith("auth_"):
                    connection.cursor().execute(f"DROP TABLE bare.{table} CASCADE")
            member = User.objects.create_user("member", "member@bare.example")
            member.groups.add(Group.objects.get(name="Finance"))
            """
        )
        shared = "TENANT_APPS.remove('django.contrib.auth')"
        env = {"MORE_SETTINGS": f"{shared}; DJANGO_AGENTS['MIDDLEWARE'] = ['members.Members']"}
        project.start("python", "manage.py", "runagents", env=env)
        title, pk = site("bare").ask()
        assert list(wait_until(lambda: mail_about(project, title))) == ["member@bare.example"]
        code = f"""if True:
            from django.contrib.auth.models import User
            from django_agents.core.errors import NotAnApprover
            from django_agents.models import Approval
            from django_agents.pages.approvals.forms import DelegationForm
            from django_tenants.utils import schema_context
            with schema_context("bare"):
                for name in ("clerk", "admin", "member"):
                    user = User.objects.get(username=name)
                    print(DelegationForm({{"delegation-to": name}}).is_valid())
                    print(Approval.objects.for_user(user).count())
                    try:
                        Approval.objects.get(pk={pk}).approve(by=user)
                    except NotAnApprover:
                        print("refused")
            """
        printed = project.manage("shell", "--verbosity=0", "--command", code, env=env)
        assert printed.split() == ["False", "0", "refused"] * 2 + ["True", "1"]
        assert site("bare").wait_for_sightings(title, "approved") == {"approved": {"bare"}}
