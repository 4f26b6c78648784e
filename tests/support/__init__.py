from tests.support.gates import stop_at_gate
from tests.support.racing import race
from tests.support.waiting import wait_until

__all__ = ["race", "stop_at_gate", "wait_until"]
