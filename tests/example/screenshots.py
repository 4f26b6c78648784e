"""Renews the picture of the assistant. It needs Pillow: pytest tests/example/screenshots.py"""

import io

from PIL import Image

from tests.example.test_assistant_story import chat, demo
from tests.support.model_server import LIST_ORDERS, calls, refund
from tests.support.processes import REPOSITORY

__all__ = ["chat", "demo"]


def test_confirming_a_refund(chat, model, expect):
    model.will(
        calls(LIST_ORDERS, saying="I am sorry to hear that. Let me find your order."),
        calls(refund(1, 64), saying="That is order 1, a stoneware teapot for €64.00."),
    )
    chat.page.set_viewport_size({"width": 820, "height": 640})
    chat.ask("My teapot arrived chipped.")
    expect(chat.page.get_by_role("button", name="Yes, ask them")).to_be_enabled()
    chat.page.mouse.move(0, 0)
    chat.box.blur()

    picture = Image.open(io.BytesIO(chat.page.screenshot(animations="disabled")))
    palette = picture.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2)
    palette.save(REPOSITORY / "docs/images/assistant.png", optimize=True)
