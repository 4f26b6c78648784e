import threading

import pytest
from django.db import Error, connection, transaction

from django_agents.database.lifecycle import ThreadConnections
from tests.support.waiting import PATIENCE, wait_until
from tests.testapp.models import Note

pytestmark = [pytest.mark.postgresql, pytest.mark.mysql]

SLEEP = {"postgresql": "SELECT pg_sleep(60)", "mysql": "SELECT SLEEP(60)"}
RUNNING = {
    "postgresql": "SELECT 1 FROM pg_stat_activity"
    " WHERE datname = current_database() AND query = %s",
    "mysql": "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND info = %s",
}


def is_sleeping():
    with connection.cursor() as cursor:
        cursor.execute(RUNNING[connection.vendor], [SLEEP[connection.vendor]])
        return cursor.fetchone()


def test_a_thread_in_the_middle_of_a_statement_is_cut_off(transactional_db, caplog):
    its_connections, errors = [], []

    def hang():
        its_connections.append(ThreadConnections())
        try:
            with transaction.atomic(), connection.cursor() as cursor:
                Note.objects.write("uncommitted")
                cursor.execute(SLEEP[connection.vendor])
        except Error as error:
            errors.append(error)
        finally:
            its_connections[0].close()

    thread = threading.Thread(target=hang, daemon=True)
    thread.start()
    wait_until(is_sleeping)
    its_connections[0].cut_off()
    thread.join(PATIENCE)

    assert errors, caplog.text
    assert not Note.objects.exists()
