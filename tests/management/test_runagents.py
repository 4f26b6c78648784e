import logging
from io import BytesIO, StringIO, TextIOWrapper

import pytest
from django.core.management import CommandError, call_command

from django_agents.management import console
from tests.management.subjects import CommandedShop


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--threads=0"], "--threads must be from 1 to"),
        (["--threads=many"], "--threads: invalid int value"),
        (["--processes=0"], "--processes must be from 1 to"),
        (["--grace=soon"], '--grace "soon" is not a duration'),
        (["--grace=-1"], "--grace is negative"),
        (["--queues", "q" * 201], "--queues"),
        (["--once", "--reload"], "Choose one of them"),
        (["--heartbeat-file=tests/no-such-folder/alive"], "--heartbeat-file cannot be written"),
        (["--heartbeat-file="], "--heartbeat-file cannot be written"),
    ],
)
def test_a_bad_flag_is_refused_by_name(arguments, cause):
    with pytest.raises(CommandError, match=cause):
        call_command("runagents", *arguments)


@pytest.mark.slow
@pytest.mark.parametrize("root_level", [None, "WARNING", "INFO"])
def test_an_outcome_is_one_line_with_or_without_a_root_handler(workers, root_level):
    config = {
        "version": 1,
        "handlers": {"console": {"class": "logging.StreamHandler"}},
        "root": {"handlers": ["console"], "level": root_level},
    }
    CommandedShop().queue("succeed")
    output = workers.run_once(
        modules=["tests.management.subjects"],
        django_settings={"LOGGING": config if root_level else {}},
    ).output
    started, outcome, stopped = output.splitlines()[-3:]
    assert "started" in started
    assert "CommandedShop/default.succeed done in" in outcome
    assert "stopped" in stopped
    assert output.count("done in") == 1


@pytest.fixture
def logger():
    """One that is outside the tree, where pytest's own handlers are."""
    return logging.Logger("django_agents")


@pytest.fixture
def logged(monkeypatch, logger):
    """Logs at two levels under `logging_to`, and returns what reached the console."""
    monkeypatch.setattr(console, "logger", logger)

    def logged(verbosity=1):
        stream = StringIO()
        with console.logging_to(stream, verbosity, names_process=False):
            logger.info("done")
            logger.error("failed")
        return [line.split()[-1] for line in stream.getvalue().splitlines()]

    return logged


def test_a_console_that_is_not_utf8_loses_no_line(logged, logger):
    stream = TextIOWrapper(BytesIO(), encoding="cp1252")
    with console.logging_to(stream, 1, names_process=False):
        logger.info("Zoë in 東京")
    assert stream.buffer.getvalue().endswith(b"Zo\xeb in \\u6771\\u4eac\n")


def test_verbosity_zero_leaves_only_trouble(logged):
    assert logged(0) == ["failed"]


def test_a_level_that_the_project_gave_the_logger_stands(logged, logger):
    logger.setLevel(logging.WARNING)
    assert logged() == ["failed"]


def test_a_handler_that_only_mails_errors_does_not_silence_the_console(logged, logger):
    logger.handlers.append(logging.NullHandler(logging.ERROR))
    assert logged() == ["done", "failed"]
