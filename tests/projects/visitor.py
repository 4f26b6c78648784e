"""Someone who uses a project over HTTP."""

import html
import re

import httpx

from tests.package.reader import PASSWORD, USERNAME
from tests.support.waiting import PATIENCE, wait_until

HIDDEN_INPUT = re.compile(r'<input type="hidden" name="([^"]+)" value="([^"]*)"')


class Visitor(httpx.Client):
    """Keeps cookies and follows redirects. `admin` is the path of Django's admin."""

    def __init__(self, url, *, admin="/admin/", **options):
        super().__init__(
            base_url=url, follow_redirects=True, timeout=PATIENCE, trust_env=False, **options
        )
        self.admin = admin

    def read(self, path):
        return self.get(path).raise_for_status().text

    def submit(self, path, **fields):
        """Open a page, and post these fields with its hidden ones."""
        hidden = {
            name: html.unescape(value) for name, value in HIDDEN_INPUT.findall(self.read(path))
        }
        return self.post(path, data=hidden | fields).raise_for_status()

    def log_in(self, username=USERNAME, password=PASSWORD):
        login = f"{self.admin}login/?next={self.admin}"
        assert self.submit(login, username=username, password=password).url.path == self.admin

    def find_approval(self, title):
        """Wait for the request to be listed in the admin, and return the path of its page."""
        link = re.compile(rf'<a [^>]*?href="([^"]+)"[^>]*>\s*{re.escape(title)}\s*<')
        inbox = f"{self.admin}django_agents/approval/"
        return html.unescape(wait_until(lambda: link.search(self.read(inbox)))[1])

    def ledger(self, order):
        return self.get(f"/shop/{order}/ledger/").raise_for_status().json()


def take_a_refund_through_approval(url, order=7, **options):
    """Needs a web process and a worker. Each effect must happen once, and in its turn."""
    with Visitor(url, **options) as visitor:
        visitor.log_in()
        visitor.post(f"/shop/{order}/refund/").raise_for_status()
        approval = visitor.find_approval(f"Refund order {order}")
        assert visitor.ledger(order) == ["held"]

        visitor.submit(approval, _approve="")
        wait_until(lambda: "closed" in visitor.ledger(order))
        assert visitor.ledger(order) == ["held", "paid", "closed"]
