"""What the example makes of its environment."""

import runpy
import sys

import pytest
from django.core.exceptions import ImproperlyConfigured

from tests.example.demo import EMPTY_ENVIRONMENT
from tests.example.guide import PROJECT

PRODUCTION = {
    "DATABASE_URL": "postgres://shop:p%40ss@db/shop?sslmode=require",
    "SHOP_SECRET_KEY": "a secret",
    "SHOP_ALLOWED_HOSTS": " shop.test, www.shop.test ",
}


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(PROJECT)
    monkeypatch.setattr("logging.Logger.addFilter", lambda *_: None)  # It would outlast the test.

    def load(**variables):
        variables = {**EMPTY_ENVIRONMENT, "SHOP_DATA_DIR": str(tmp_path / "data"), **variables}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return runpy.run_path(PROJECT / "config" / "settings.py")

    yield load
    # Or a later `startproject config` would find that name taken.
    for name in [name for name in sys.modules if name.partition(".")[0] == "config"]:
        del sys.modules[name]


def test_a_database_url_means_production_and_writes_no_file(load, tmp_path):
    settings = load(**PRODUCTION)

    assert (settings["DEBUG"], settings["SESSION_COOKIE_SECURE"]) == (False, True)
    assert settings["ALLOWED_HOSTS"] == ["shop.test", "www.shop.test"]
    database = settings["DATABASES"]["default"]
    assert (database["PASSWORD"], database["OPTIONS"]["sslmode"]) == ("p@ss", "require")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", PRODUCTION)
def test_production_names_the_variable_that_it_lacks(name, load):
    with pytest.raises(ImproperlyConfigured, match=f"Set {name}"):
        load(**{**PRODUCTION, "SHOP_DEBUG": "0", name: " "})


def test_a_switch_takes_ordinary_spellings_and_refuses_the_rest(load):
    assert load(DATABASE_URL=PRODUCTION["DATABASE_URL"], SHOP_DEBUG=" True")["DEBUG"]
    assert "SECURE_SSL_REDIRECT" not in load(**PRODUCTION, SHOP_HTTPS="OFF")
    with pytest.raises(ImproperlyConfigured, match="SHOP_DEBUG is 'flase'"):
        load(SHOP_DEBUG="flase")
