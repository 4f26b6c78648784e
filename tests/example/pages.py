class ShopPage:
    """The shop's page, signed in with the login that the demo printed."""

    def __init__(self, page, demo):
        self.page = page
        page.goto(demo.url)
        page.get_by_label("Username").fill(demo.username)
        page.get_by_label("Password").fill(demo.password)
        self._submit(page.get_by_role("button", name="Sign in"))

    def figure(self, name):
        return self.page.locator(f"[data-state={name}]")

    def request_refund(self, order_id, reason):
        order = self.page.locator(f"#refund-{order_id}")
        order.get_by_label("Reason").fill(reason)
        self._submit(order.get_by_role("button", name="Request refund"))
        return order

    def open_approval(self, order):
        """Follow the order's link into the admin, and return that tab."""
        with self.page.context.expect_page() as opened:
            order.get_by_role("link", name="Decide in the admin").click()
        return opened.value

    def start_import(self):
        self._submit(self.page.get_by_role("button", name="Start import"))
        return self.page.locator("#import")

    def was_reloaded(self):
        """Whether the page has loaded again since its last form was sent."""
        return not self.page.evaluate("window.unbroken")

    def _submit(self, button):
        with self.page.expect_event("load"):
            button.click()
        self.page.locator("#connection[data-status=live]").wait_for()
        self.page.evaluate("window.unbroken = true")
