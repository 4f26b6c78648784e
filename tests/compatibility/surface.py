"""Describes all that users may rely on, a line for each promise, as `surface.txt` pins it."""

import argparse
import inspect
import re
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules, resolve_name

from django.apps import apps
from django.contrib import admin
from django.contrib.auth import get_permission_codename

import django_agents
from django_agents import routing, urls
from django_agents.core.conf import DEFAULTS
from django_agents.live import frames
from django_agents.management import commands
from django_agents.models import Fiber, WorkflowRun
from django_agents.sockets import codes
from django_agents.templatetags import agents as tags
from docs.tools import reference

PACKAGE = Path(django_agents.__file__).parent
MODULES = ["", ".admin", ".models", ".routing", ".signals", ".tasks", ".testing", ".tracing"]
MODULES += [".contrib.prometheus", ".contrib.tenants"]
# These need libraries that are slow to import, so tests/llm pins them.
LLM = tuple(
    f"django_agents.contrib.{name}" for name in ("openai_agents", "pydantic_ai", "llm.client")
)
# Users construct these. They are only handed instances of the other classes.
CONSTRUCTED = {
    "Agent",
    "Approvers",
    "DjangoDurability",
    "Escalation",
    "Event",
    "Limit",
    "Retry",
    "RetryAfter",
    "Snooze",
}
# Classes that users never import, by how they come to hold one.
HANDED_OUT = {
    "ApprovalRows": "Approval.objects",
    "FiberRows": "Fiber.objects",
    "RunRows": "WorkflowRun.objects",
    "Execution": "current()",
    "Kit": "agents",
}


def exported():
    modules = [import_module(f"django_agents{suffix}") for suffix in MODULES]
    return [f"{module.__name__}.{name}" for module in modules for name in sorted(module.__all__)]


def documented(*, of_llms=False):
    """The reference's entries: the options of each, by dotted path."""
    entries = reference.entries().items()
    return {path: options for path, options in entries if path.startswith(LLM) == of_llms}


def describe():
    sections = {
        "Names": exported(),
        "Signatures, attributes and bases": sorted(definitions(documented())),
        "Settings": [f"DJANGO_AGENTS[{key!r}] = {value!r}" for key, value in DEFAULTS.items()],
        "Commands": _commands(),
        "Keys of agentstatus --json": sorted(_found_in_source(r'"(\w+)": ', "**/agentstatus.py")),
        "Routes": _routes(),
        "Templates": [f"{{% load agents %}}{{% {name} %}}" for name in sorted(tags.register.tags)],
        "Static files": sorted(path.name for path in PACKAGE.glob("static/django_agents/*.js")),
        "Frames": _frames(),
        "Permissions": sorted(_permissions()),
        "Checks": sorted(_found_in_source(r"django_agents\.[EWI]\d{3}", "**/*.py")),
    }
    return "\n".join(
        f"# {title}\n" + "".join(f"{line}\n" for line in lines) for title, lines in sections.items()
    )


def definitions(entries):
    for path, options in entries.items():
        subject, name = resolve_name(path), path.rpartition(".")[2]
        if inspect.isfunction(subject):
            yield f"{name}{_signature(subject)}"
        elif inspect.isclass(subject):
            yield from _class(HANDED_OUT.get(name, name), subject, options.get("members"))


def _class(name, cls, members):
    if issubclass(cls, BaseException):
        bases = [base.__name__ for base in cls.__mro__[1:-1] if _is_importable(base)]
        yield f"class {name}({', '.join(bases)})"
    if name in CONSTRUCTED:
        yield f"{name}{_signature(cls)}"
    if members is None:
        own = [base for base in cls.__mro__ if base.__module__.startswith("django_agents")]
        own = own if name == "Agent" else own[:1]
        members = [member for base in own for member in vars(base) if not member.startswith("_")]
    listed = re.findall(r"(?m)^    (\w+): ", inspect.cleandoc(cls.__doc__ or ""))
    twins = [f"a{member}" for member in members or [] if f"a{member}" in vars(cls)]
    for member in {*(members or []), *listed, *twins}:
        yield f"{name}.{member}{_member(cls, member)}"
    for choices in ("Status", "Action"):
        if choices in vars(cls):
            yield f"{name}.{choices.lower()} is one of {', '.join(vars(cls)[choices].values)}"


def _is_importable(cls):
    return not cls.__module__.startswith("django_agents") or cls.__name__ in django_agents.__all__


def _member(cls, name):
    value = getattr(cls, name, None)
    if inspect.isfunction(value) or inspect.ismethod(value):
        return _signature(value) + (" async" if inspect.iscoroutinefunction(value) else "")
    is_default = cls.__name__ in ("Agent", "ChatAgent", "Workflow") and not isinstance(
        value, property
    )
    return f" = {value!r}" if is_default else ""


def _signature(function):
    """Without annotations, which each version of Python prints in its own way."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _commands():
    for module in iter_modules(commands.__path__):
        parser = argparse.ArgumentParser(add_help=False)
        import_module(f"{commands.__name__}.{module.name}").Command().add_arguments(parser)
        for action in parser._actions:
            if action.help != argparse.SUPPRESS:
                value = "" if action.nargs == 0 else f" VALUE = {action.default!r}"
                yield f"{module.name} {' '.join(action.option_strings)}{value}"


def _routes():
    yield from (f"websocket {route.pattern}" for route in routing.websocket_urlpatterns)
    yield from (f"http {one.pattern} django_agents:{one.name}" for one in urls.urlpatterns)
    for model in sorted(_models(), key=lambda model: model._meta.model_name):
        if admin.site.is_registered(model):
            yield f"admin django_agents/{model._meta.model_name}/"


def _frames():
    literal = r"""(?:"type": ?|\btype=)"(\w+)\""""
    types = _found_in_source(literal, "sockets/*.py") | _found_in_source(literal, "live/frames.py")
    for job in (WorkflowRun(), Fiber()):
        types |= {frames.status(job).data["type"], frames.progress(job, None).data["type"]}
    closes = sorted(code for name, code in vars(codes).items() if name.isupper())
    return [*(f"frame {type}" for type in sorted(types)), *(f"close {code}" for code in closes)]


def _permissions():
    for meta in (model._meta for model in _models()):
        names = [get_permission_codename(action, meta) for action in meta.default_permissions]
        yield from (f"django_agents.{name}" for name in [*names, *dict(meta.permissions)])


def _models():
    return apps.get_app_config("django_agents").get_models()


def _found_in_source(pattern, files):
    return {
        found for path in PACKAGE.glob(files) for found in re.findall(pattern, path.read_text())
    }
