from tests.live.conftest import daphne, script, sockets

__all__ = ["daphne", "script", "sockets"]
