"""A worker and its isolated processes."""

from contextlib import suppress

import psutil


def led_by(leader):
    """The leader's process id, and then those of its descendants."""
    with suppress(psutil.Error):
        return [leader, *(child.pid for child in psutil.Process(leader).children(recursive=True))]
    return [leader]
