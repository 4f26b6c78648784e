import sys
from unittest.mock import patch

import pytest
from django.core import checks

from django_agents.core import autodiscovery


@pytest.fixture
def install(settings, tmp_path, monkeypatch):
    """Adds an app with these modules, and starts Django's apps again."""

    def install(**modules):
        (tmp_path / "helpdesk").mkdir()
        for name, source in {"__init__": "", **modules}.items():
            (tmp_path / "helpdesk" / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "helpdesk"]

    monkeypatch.setattr(autodiscovery, "skipped", {})
    with patch.dict(sys.modules):
        yield install


def test_an_error_in_an_unrelated_apps_agents_module_is_only_reported(install):
    install(agents="raise KeyError('API_KEY')")
    found = checks.run_checks(tags=["django_agents"])
    [message] = [one for one in found if one.id == "django_agents.I207"]
    assert (message.obj, message.is_serious()) == ("helpdesk.agents", False)
    assert "KeyError: 'API_KEY'" in message.msg


def test_an_error_stops_django_if_any_module_of_the_app_uses_this_one(install):
    with pytest.raises(ImportError, match="Refnud"):
        install(agents="from .flows import Refnud", flows="import django_agents")
