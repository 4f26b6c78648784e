"""Oracle's MySQL. The rest of the suite knows only MariaDB."""

from tests.projects.visitor import take_a_refund_through_approval
from tests.support.servers import MySQL


def test_a_refund_is_paid_on_mysql_8_4(new_project):
    project = new_project("mysqlclient")
    with MySQL() as server:
        assert server.query("SELECT VERSION()")[0][0].startswith("8.4.")
        project.startproject(server)
        project.migrate()
        assert "no issues" in project.manage("check", "--database", "default")
        project.serve()
        worker = project.start_worker()
        take_a_refund_through_approval(project.url)
        assert "Traceback" not in worker.output
