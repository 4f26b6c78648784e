"""Makes any text storable, and back.

Databases refuse NUL and lone surrogates. Each is stored as a mark, which Unicode reserves for a
program's own use, and a stand-in from the private use area.
"""

import re

MARK = "\ufdd0"
UNSTORABLE = ["\0", MARK, *map(chr, range(0xD800, 0xE000))]
STAND_INS = {character: MARK + chr(0xE000 + i) for i, character in enumerate(UNSTORABLE)}
ORIGINALS = {stand_in: character for character, stand_in in STAND_INS.items()}
NEEDS_STAND_IN = re.compile(f"[\0{MARK}\ud800-\udfff]")
STAND_IN = re.compile(f"{MARK}[\ue000-\ue801]")


def escape(text: str) -> str:
    if NEEDS_STAND_IN.search(text) is None:
        return text
    return NEEDS_STAND_IN.sub(lambda found: STAND_INS[found[0]], text)


def unescape(text: str) -> str:
    return STAND_IN.sub(lambda found: ORIGINALS[found[0]], text)
