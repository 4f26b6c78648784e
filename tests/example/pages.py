MARKUP = '<script>window.hacked = 1</script><img src=x onerror="window.hacked = 1">'


def sign_in(page, url, username, password):
    page.goto(url)
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").fill(password)
    with page.expect_event("load"):
        page.get_by_label("Password").press("Enter")


class ChatPage:
    """The assistant's page, signed in as the demo's customer."""

    def __init__(self, page, demo):
        self.page = page
        self.log = page.get_by_role("log")
        self.replies = self.log.locator(".reply")
        self.badges = self.log.locator(".badge")
        self.send = page.get_by_role("button", name="Send")
        self.stop = page.get_by_role("button", name="Stop")
        self.box = page.get_by_label("Question")
        self.questions = self.log.locator(".question")
        self.notice = page.locator("#notice")
        sign_in(page, demo.assistant_url, "customer", demo.password)

    def ask(self, question):
        self.box.fill(question)
        self.send.click()


class ShopPage:
    """The shop's page, signed in with the login that the demo printed."""

    def __init__(self, page, demo):
        self.page = page
        sign_in(page, demo.url, demo.username, demo.password)
        self._settle()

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
        self._settle()

    def _settle(self):
        self.page.locator("#connection[data-status=live]").wait_for()
        self.page.evaluate("window.unbroken = true")
