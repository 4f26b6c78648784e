"""What the workers run in `test_mail_server.py`."""

from django_agents import Approvers, Workflow


class MailedPayout(Workflow):
    def run(self, event, step):
        step.wait_for_approval(title=event.payload, approvers=Approvers(groups="Finance"))
        return step.do("pay", str, "paid")
