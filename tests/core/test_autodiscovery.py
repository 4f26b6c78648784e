import sys
from unittest.mock import patch

import pytest
from django.core import checks

from django_agents.core import autodiscovery


@pytest.fixture
def install(settings, tmp_path, monkeypatch):
    """Adds the app `suite.helpdesk` in that folder, and starts Django's apps again."""

    def install(folder, *, agents, base=""):
        suite = tmp_path / folder / "suite"
        (suite / "helpdesk").mkdir(parents=True)
        (suite / "helpdesk/__init__.py").touch()
        (suite / "helpdesk/agents.py").write_text(agents)
        (suite / "base.py").write_text(base)
        monkeypatch.syspath_prepend(suite.parent)
        settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "suite.helpdesk"]

    monkeypatch.setattr(autodiscovery, "skipped", {})
    with patch.dict(sys.modules):
        yield install


def test_an_error_in_an_unrelated_librarys_agents_module_is_only_reported(install):
    install("site-packages", agents="raise KeyError('API_KEY')")
    found = checks.run_checks(tags=["django_agents"])
    [message] = [one for one in found if one.id == "django_agents.I207"]
    assert (message.obj, message.is_serious()) == ("suite.helpdesk.agents", False)
    assert "KeyError: 'API_KEY'" in message.msg


def test_an_error_stops_django_if_any_module_of_the_library_uses_this_app(install):
    with pytest.raises(ImportError, match="Refnud"):
        install("site-packages", agents="from ..base import Refnud", base="import django_agents")


@pytest.mark.parametrize(
    ("source", "error"),
    [("from comon import ShopAgent", ImportError), ("class Shop(ShopAgent)", SyntaxError)],
)
def test_an_error_in_the_projects_own_app_always_stops_django(install, source, error):
    with pytest.raises(error):
        install("project", agents=source)
