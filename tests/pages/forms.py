"""Sends a page's form as a browser would."""

from html.parser import HTMLParser
from urllib.parse import urljoin


class Form(HTMLParser):
    """The last form of a response, with the values that it shows."""

    def __init__(self, client, response):
        super().__init__()
        self.client, self.path = client, response.wsgi_request.get_full_path()
        self.values, self._open = {}, None
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        kind = given.get("type")
        if tag == "form":
            self.action, self.values = urljoin(self.path, given.get("action", "")), {}
        elif tag in ("textarea", "select"):
            self._open = given["name"] if tag == "textarea" else None
            self._last = given["name"]
            self.values[self._last] = ""
        elif tag == "option" and "selected" in given:
            self.values[self._last] = given["value"]
        elif tag == "input" and kind != "file" and (kind != "checkbox" or "checked" in given):
            self.values[given.get("name")] = given.get("value", "on" * (kind == "checkbox"))

    def handle_data(self, text):
        if self._open:
            self.values[self._open] = text.removeprefix("\n")

    def handle_endtag(self, tag):
        self._open = None

    def send(self, button="_approve", value="", **typed):
        typed = {name.replace("__", "-"): text for name, text in typed.items()}
        return self.client.post(self.action, {**self.values, button: value, **typed}, follow=True)


def open_form(user, path):
    return Form(user.client, user.client.get(path))


def sign_in(user, login_page):
    """Follows the login back to where it leads."""
    credentials = {"username": user.username, "password": "secret"}
    return Form(user.client, login_page).send("go", **credentials)
