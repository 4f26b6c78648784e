"""tests/package follows the README's commands too, with a real worker."""

import re
from pathlib import Path

from django.contrib.auth.models import Group

from django_agents.core import registry
from django_agents.workflows import workflow_classes

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in (ROOT / "docs").rglob("*.md") if "tools" not in page.relative_to(ROOT).parts
]


def test_the_example_runs_through_to_its_reminder(agents, monkeypatch, django_user_model, capsys):
    for classes in (registry.agents, workflow_classes):
        for name in ("_classes", "_paths"):
            monkeypatch.setattr(classes, name, {})
    code = re.search(r"(?s)```python\n(# shop/agents.py.*?)```", (ROOT / "README.md").read_text())
    module = {"__name__": "readme.agents"}
    exec(code[1], module)
    clerk = django_user_model.objects.create_user("clerk")
    clerk.groups.add(Group.objects.create(name="Finance"))

    run = module["Shop"]("berlin").run_workflow(module["Refund"], 7)
    agents.drain()
    run.pending_approval.approve(by=clerk)
    agents.advance("7 days")

    printed = capsys.readouterr().out.splitlines()
    assert printed == ["Holding order 7", "Refunded order 7", "How was order 7?"]


def test_every_link_leads_to_a_file():
    pages = [ROOT / "README.md", *PAGES]
    targets = {
        page: {
            (page.parent / link).resolve()
            for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
        }
        for page in pages
    }

    assert [path for links in targets.values() for path in links if not path.exists()] == []


def test_the_readme_lists_every_page():
    """That the nav has them too is checked by `make docs`."""
    table = (ROOT / "README.md").read_text().partition("\n## Docs\n")[2]
    pages = {str(path.relative_to(ROOT / "docs")) for path in PAGES}

    assert set(re.findall(r"\(docs/([\w/-]+\.md)\)", table)) == pages
