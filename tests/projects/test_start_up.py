"""The app starts beside any package that it is not asked to use, and names one that it cannot."""

import pytest

OPTIONAL = (
    "agents channels_redis cryptography django_tasks django_tenants MySQLdb openai opentelemetry "
    "prometheus_client psycopg psycopg2 pydantic pydantic_ai redis sentry_sdk time_machine"
)
OUR_BACKEND = 'TASKS = {"default": {"BACKEND": "django_agents.tasks.Backend"}}'


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project("pytest")
    project.startproject()
    project.migrate()
    return project


@pytest.fixture
def settings_with(project, request):
    """Gives the environment of a command that has these settings too."""

    def settings_with(text, **env):
        name = f"settings_{abs(hash(request.node.nodeid + text))}"
        project.write(f"config/{name}.py", f"from .settings import *\n{text}")
        return {"DJANGO_SETTINGS_MODULE": f"config.{name}", **env}

    return settings_with


def assert_work_runs(project, env):
    """Also runs every check, which loads the admin and the URLs."""
    code = (
        "from django.core.management import call_command\n"
        "from shop.agents import Entry, Refund, Shop\n"
        "Entry.objects.all().delete()\n"
        "Shop('berlin').run_workflow(Refund, 1)\n"
        "call_command('check')\n"
        "call_command('runagents', '--once')\n"
        "call_command('agentstatus')\n"
        "assert Entry.objects.get().action == 'held'"
    )
    output = project.manage("shell", "--command", code, env=env)
    assert "Traceback" not in output
    return output


def test_no_optional_package_is_imported_unasked(project, tmp_path):
    for name in OPTIONAL.split():
        (tmp_path / f"{name}.py").write_text(f"import os; print('Imported {name}'); os._exit(1)")
    assert_work_runs(project, {"PYTHONPATH": str(tmp_path)})


@pytest.mark.parametrize("version", ["0.1.1", "0.6.1", "0.9.0", "0.11.0"])
def test_an_old_django_tasks_is_an_error_only_when_the_backend_is_named(
    project, settings_with, tmp_path, version
):
    project.install("--target", tmp_path, "--no-deps", f"django-tasks=={version}")
    assert_work_runs(project, {"PYTHONPATH": str(tmp_path)})

    output = project.manage(
        "check", env=settings_with(OUR_BACKEND, PYTHONPATH=str(tmp_path)), status=1
    )
    assert "django_agents.E008" in output
    assert f"django-tasks {version} cannot be used" in output


def test_on_django_6_an_old_backports_task_names_the_version(new_project):
    project = new_project("django-tasks==0.9.0", python="newest")
    project.startproject()
    project.configure(OUR_BACKEND)
    project.write("shop/tasks.py", "import django_tasks\nfrom django.tasks import task")
    project.append("shop/tasks.py", "@task\ndef native(): pass")
    project.manage("check")

    project.append("shop/tasks.py", "@django_tasks.task\ndef backported(): pass")
    error = project.manage("check", status=1).splitlines()[-1]
    assert "shop.tasks.backported" in error
    assert "django-tasks before 0.10" in error


def test_a_future_django_tasks_may_rename_anything(project, tmp_path):
    (tmp_path / "django_tasks.py").touch()
    (tmp_path / "django_tasks-9.0.dist-info").mkdir()
    (tmp_path / "django_tasks-9.0.dist-info/METADATA").write_text("Version: 9.0")
    assert_work_runs(project, {"PYTHONPATH": str(tmp_path)})


def test_a_setting_called_tasks_may_be_the_projects_own(project, settings_with, tmp_path):
    project.install("--target", tmp_path, "django-tasks>=0.12")
    assert_work_runs(project, settings_with('TASKS = [{"do": "sweep"}]', PYTHONPATH=str(tmp_path)))


def test_another_librarys_agents_and_tasks_may_fail_to_import(project, settings_with, tmp_path):
    project.install("--target", tmp_path, "django-tasks>=0.12")
    [libraries] = project.venv.glob("lib/*/site-packages")
    project.write(libraries / "helpdesk/__init__.py", "")
    project.write(libraries / "helpdesk/tasks.py", "from celery import shared_task")
    project.write(libraries / "helpdesk/agents.py", "import os; os.environ['HELPDESK_API_KEY']")
    env = settings_with(f'INSTALLED_APPS += ["helpdesk"]\n{OUR_BACKEND}', PYTHONPATH=str(tmp_path))
    output = assert_work_runs(project, env)
    assert "helpdesk.tasks: (django_agents.I207)" in output
    assert "KeyError: 'HELPDESK_API_KEY'" in output


def test_the_app_needs_no_admin_sessions_templates_or_urls(project, settings_with):
    bare = (
        'INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]\n'
        'INSTALLED_APPS += ["django_agents", "shop"]\n'
        "del MIDDLEWARE, ROOT_URLCONF, STATIC_URL, TEMPLATES"
    )
    assert_work_runs(project, settings_with(bare))


def test_a_cache_whose_library_is_missing_stops_no_work(project, settings_with):
    backend = "django.core.cache.backends.memcached.PyLibMCCache"
    caches = f"CACHES = {{'default': {{'BACKEND': {backend!r}}}}}"
    project.shell("from shop.agents import *; Shop('cached').run_workflow(Refund, 2)")
    output = project.manage("runagents", "--once", "--skip-checks", env=settings_with(caches))
    assert "waits for" in output


def test_a_channel_layer_that_is_not_installed_stops_no_work(project, settings_with):
    layers = 'CHANNEL_LAYERS = {"default": {"BACKEND": "channels_redis.core.RedisChannelLayer"}}'
    assert_work_runs(project, settings_with(layers))


@pytest.mark.parametrize(
    ("module", "package", "old", "extra"),
    [
        ("contrib.openai_agents", "openai-agents", "0.1.0", "openai-agents"),
        ("contrib.prometheus", "prometheus-client", "0.0.21", "prometheus"),
        ("contrib.pydantic_ai", "pydantic-ai-slim", "1.0.0", "pydantic-ai"),
        ("tracing", "opentelemetry-api", "0.17b0", "opentelemetry"),
    ],
)
def test_an_integration_names_the_package_that_is_missing_or_too_old(
    project, tmp_path, module, package, old, extra
):
    def error():
        command = ("shell", "--command", f"import django_agents.{module}")
        output = project.manage(*command, env={"PYTHONPATH": str(tmp_path)}, status=1)
        assert output.endswith(f'Install "django-durable-agents[{extra}]".\n')
        return output.splitlines()[-1]

    assert f"{package} is not installed" in error()
    project.install("--target", tmp_path, f"{package}=={old}")
    assert f"{package} {old} cannot be used" in error()


def test_pytest_without_pytest_django_fails_only_the_tests_that_ask_for_the_kit(project):
    project.write("test_two.py", "def test_sum(): assert 1 + 1\ndef test_kit(agents): pass")
    output = project.run("pytest", "test_two.py", status=1)
    assert "1 passed, 1 error" in output
    assert "The agents fixture needs pytest-django" in output
