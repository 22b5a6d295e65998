"""Ways to change an input. Each takes the input, another to borrow from, and the random generator.

Blind changes to bytes seldom get past a text's syntax, so text and JSON are mostly changed in their own
terms, and only sometimes as bytes.
"""

import json
import math
import re
from functools import lru_cache

_EDGES = (0, 1, 2, 3, 4, 7, 8, 15, 16, 17, 32, 43, 44, 51, 60, 64, 127, 128, 129, 253, 254, 255)
_WIDE_EDGES = tuple(
    bytes.fromhex(text)
    for text in (
        *("0000", "ffff", "7fff", "8000", "8100", "88a8", "86dd", "0800", "12b7", "00000000", "ffffffff"),
        *("7fffffff", "80000000", "fffffffc", "fcffffff", "00" * 8, "ff" * 8, "7f" + "ff" * 7),
    )
)
INTEGERS = (
    *(0, 1, 2, -1, -2, 7, 64, 255, 1000, 4791, -(1 << 63)),
    *((1 << bits) + step for bits in (16, 24, 31, 32, 48, 63, 64) for step in (-1, 0)),
)
FLOATS = (0.0, 0.5, -1.5, 1e-320, 1e18, 1.7e308, math.inf, -math.inf, math.nan)
_NUMERALS = (
    *map(str, (*INTEGERS, *FLOATS)),
    *(
        "007",
        "1e999",
        "0x10",
        "1_0",
        "1,5",
        "9" * 30,
        "9" * 400,
        "9" * 5000,
        "0x" + "f" * 5000,
        "\xb2",
        "\u0663",
        "1" + "0" * 18,
    ),
)
_WORDS = (
    *(
        "",
        " ",
        "\t",
        "\n",
        "\r",
        "\0",
        "\x1b[2J",
        "\x85",
        "\xa0",
        "\u2028",
        "\ufeff",
        "\u0130",
        "\u017f",
        "\U0001f600",
    ),
    *(
        "null",
        "true",
        "[]",
        "{}",
        "[[",
        "%s",
        "{0}",
        "../x",
        "~x",
        "::",
        "::1",
        "10.0.0.1",
        "fd00::1%0",
        "x" * 300,
    ),
    *(
        "\\ud800",
        "\\u0000",
        "&a ",
        "*a",
        "<<: ",
        "!!binary ",
        "---",
        "->",
        "--",
        "&#0;",
        "[0-99]",
        "2026-02-30",
    ),
    *"\"'\\[]{}()<>,:;=#|*?-./@&",
)
_VALUES = (
    None,
    True,
    False,
    [],
    {},
    [[]],
    [None],
    {"": None},
    "\ud800",
    *INTEGERS,
    10**400,
    *FLOATS,
    *_WORDS,
)
# Where a length starts to count, from its own place: UDP's, IPv4's and IPFIX's, sFlow's when padded, IPv6's.
_COUNTED_FROM = (-4, -2, 2, 3, 4, 5, 36)
_TOKEN = re.compile(r"\d+|[^\W\d]+|[ \t]+|.", re.DOTALL)


def mutate_bytes(data, other, rng):
    """Written for speed, since it makes ten million inputs. Most changes keep the length."""
    random, changed = rng.random, bytearray(data)
    if random() < 0.08:
        return _cut_neatly(data, 1 + int(random() ** 2 * len(data)))
    while changed:
        at, kind = int(random() * len(changed)), random()
        if kind < 0.25:
            changed[at] ^= 1 << int(kind * 32)
        elif kind < 0.45:
            changed[at] = _EDGES[int(random() * len(_EDGES))]
        elif kind < 0.6:
            changed[at] = (changed[at] + int(random() * 17) - 8) & 255
        elif kind < 0.7:
            changed[at] = int(random() * 256)
        elif kind < 0.82:
            wide = _WIDE_EDGES[int(random() * len(_WIDE_EDGES))]
            changed[at & ~1 : (at & ~1) + len(wide)] = wide
        elif kind < 0.9:
            del changed[at:]
        elif kind < 0.92:
            changed[at:] = bytes(len(changed) - at)  # padding
        elif kind < 0.95:
            del changed[at : at + 1 + int(random() * 16)]
        else:
            start = int(random() * len(other))
            changed[at:at] = other[start : start + 4 * int(random() * 16)]
        if random() < 0.5:
            break
    return bytes(changed)


@lru_cache(maxsize=512)
def _length_fields(data):
    """The place and value of each 16 bits that seem to count the bytes to the end."""
    fields = ((at, data[at] << 8 | data[at + 1]) for at in range(len(data) - 1) if data[at] < 8)
    return [(at, value) for at, value in fields if len(data) - value - at in _COUNTED_FROM]


def _cut_neatly(data, count):
    """A plain cut is refused at the outermost length. This one gets as far as the innermost field."""
    changed = bytearray(data)
    for at, value in _length_fields(data):
        if value >= count:
            changed[at : at + 2] = (value - count).to_bytes(2)
    return bytes(changed[:-count])


def mutate_text(data, other, rng):
    if not data or rng.random() < 0.08:
        return mutate_bytes(data or other, other, rng)
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        data = (_change_line if rng.random() < 0.25 else _change_token)(data or b" ", other or b" ", rng)
    return data


def _change_line(data, other, rng):
    lines = data.splitlines(keepends=True)
    at = rng.randrange(len(lines))
    moved = rng.choice(([], lines[at : at + 1] * 2, [rng.choice(other.splitlines(keepends=True))]))
    del lines[at]
    to = rng.choice((at, at, rng.randint(0, len(lines))))
    return b"".join(lines[:to] + moved + lines[to:])


@lru_cache(maxsize=64)
def _tokens(data):
    return _TOKEN.findall(data.decode(errors="surrogateescape"))


def _change_token(data, other, rng):
    tokens, kind = list(_tokens(data)), rng.random()
    at = rng.randrange(len(tokens))
    if kind < 0.3 and (numbers := [index for index, token in enumerate(tokens) if token.isdigit()]):
        tokens[rng.choice(numbers)] = rng.choice(_NUMERALS)
    elif kind < 0.55:
        tokens[at] = rng.choice(("", tokens[at])) + rng.choice(_WORDS)
    elif kind < 0.8:
        alike = [token for token in _tokens(other) if token.isalnum() == tokens[at].isalnum()]
        tokens[at] = rng.choice(alike or _WORDS)
    elif kind < 0.87:
        del tokens[at : at + rng.randint(1, 6)]
    elif kind < 0.93:
        tokens[at] = tokens[at].swapcase()
    else:  # deep nesting, and patterns that backtrack
        run = "".join(tokens[at : at + rng.randint(1, 4)])[:20]
        tokens[at] = run * rng.choice((2, 3, 40, 3000)) + tokens[at]
    return "".join(tokens).encode(errors="surrogateescape")


def mutate_json(data, other, rng):
    """What is not JSON is changed as text."""
    try:
        root, spare = [json.loads(data)], _slots([json.loads(other)])
        if rng.random() < 0.25:
            return mutate_text(data, other, rng)
        for _ in range(rng.choice((1, 1, 2))):
            _change_slot(*rng.choice(_slots(root) or [([None], 0)]), spare, rng)
        return json.dumps(root[0] if root else None).encode()
    except (ValueError, RecursionError):
        return mutate_text(data, other, rng)


def _slots(container):
    found = []
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        found += [(container, key), *(_slots(value) if isinstance(value, dict | list) else ())]
    return found


def _change_slot(container, key, spare, rng):
    value, kind = container[key], rng.random()
    if kind < 0.15:
        del container[key]
    elif kind < 0.5 and isinstance(value, str | int | float):
        container[key] = changed_text(value, rng) if isinstance(value, str) else rng.choice(INTEGERS)
    elif kind < 0.6:
        container[key] = value * 2 if isinstance(value, list) else [value]
    else:
        lender, name = rng.choice(spare)
        container[key] = json.loads(json.dumps(lender[name] if kind < 0.75 else rng.choice(_VALUES)))


def changed_text(text, rng):
    data = text.encode(errors="replace") or b" "
    return (
        rng.choice(_WORDS) if rng.random() < 0.3 else _change_token(data, data, rng).decode(errors="replace")
    )
