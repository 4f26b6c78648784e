"""Levels the ways in which people type the same duration, date or cron expression."""

# Not NFKC, which would read "10²" as 102.
_TO_ASCII = {
    **{wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)},  # full-width forms
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], ord("-")),  # dashes and the minus sign
}


def level(text: str) -> str:
    """Lower case, ASCII for full-width forms and dashes, and single spaces between words."""
    return " ".join(text.translate(_TO_ASCII).lower().split())
