"""Stand-ins for a carrier, a bank and a supplier. They are slow so that there is time to watch."""

import itertools
import time
import zlib
from decimal import Decimal
from typing import NamedTuple

GOODS = {"Mug": 18, "Bowl": 24, "Plate": 22, "Jug": 39, "Teapot": 64, "Vase": 48}
GLAZES = ["Ash", "Celadon", "Chalk", "Cobalt", "Honey", "Ink", "Moss", "Oat", "Rust", "Slate"]
FINISHES = ["matt", "gloss", "satin", "speckled", "crackled", "fluted"]
ROWS_PER_PAGE = 12


class DeliveryRow(NamedTuple):
    sku: str
    name: str
    price: Decimal
    quantity: int


_DELIVERY = [
    DeliveryRow(f"K-{number:03}", f"{glaze} {good.lower()}, {finish}", Decimal(GOODS[good]), 10)
    for number, (finish, glaze, good) in enumerate(itertools.product(FINISHES, GLAZES, GOODS))
]
DELIVERY_PAGES = len(_DELIVERY) // ROWS_PER_PAGE


def call(request: str, seconds: float) -> None:
    """Where a real shop would make an HTTP request."""
    time.sleep(seconds)


def create_return_label(idempotency_key: str) -> str:
    call("create-label", 1.5)
    return _reference("RL", idempotency_key)


def void_return_label(label: str) -> None:
    call("void-label", 0.5)


def pay_out(amount: Decimal, idempotency_key: str) -> str:
    call("pay-out", 3)
    return _reference("PAY", idempotency_key)


def fetch_delivery_page(page: int) -> list[DeliveryRow]:
    call(f"delivery-page-{page}", 0.4)
    return _DELIVERY[page * ROWS_PER_PAGE : (page + 1) * ROWS_PER_PAGE]


def _reference(prefix: str, idempotency_key: str) -> str:
    # As with a real service, the same key gets the same answer.
    return f"{prefix}-{zlib.crc32(idempotency_key.encode()):08X}"
