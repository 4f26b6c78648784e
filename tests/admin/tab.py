"""A browser tab on the admin."""

from tests.support import wait_until


class Tab:
    def __init__(self, page, address):
        from playwright.sync_api import expect

        self.page, self.address, self.expect = page, address, expect

    def log_in(self, client):
        cookie = {"name": "sessionid", "value": client.cookies["sessionid"].value}
        self.page.context.add_cookies([cookie | {"url": self.address}])

    def open(self, path):
        self.page.goto(self.address + path)

    def press(self, *labels):
        for label in labels:
            self.page.locator(".ag-button").get_by_text(label, exact=True).click()
            self.page.wait_for_load_state()

    def shows(self, text, within="main"):
        self.expect(self.page.locator(within)).to_contain_text(text)

    def let_it_poll(self):
        """As when someone comes back to the tab. Returns whether the page asked the server."""
        return self.page.evaluate("""() => {
            const real = fetch;
            let asked = false;
            window.fetch = (...given) => (asked = true) && real(...given);
            document.dispatchEvent(new Event("visibilitychange"));
            window.fetch = real;
            return asked;
        }""")

    def comes_to_show(self, text):
        def is_shown():
            self.let_it_poll()
            return text in self.page.locator("main").inner_text()

        wait_until(is_shown)
