"""Pages of long lists."""

import asyncio
import bisect
import json
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from hopsteer_controller.service.errors import InvalidError
from hopsteer_proto.queries import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, PageRequest

_Item = TypeVar("_Item")
_Order = Callable[[_Item], tuple[Any, ...]]

_MAX_TOKEN_LENGTH = 8192
_BATCH = 64
_TURN_S = 0.01


def page_size(request: PageRequest) -> int:
    return min(request.page_size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)


def page_of(
    items: Sequence[_Item], order: _Order[_Item], request: PageRequest
) -> tuple[list[_Item], str | None]:
    """Gives a page of `items`, which are sorted by `order`, and the next page's token.

    The token is the last item's place in the order, so items that come and go shift no page.
    """
    start = _start(items, order, request)
    return _cut(list(items[start : start + page_size(request) + 1]), order, request)


async def search(
    items: Sequence[_Item], order: _Order[_Item], request: PageRequest, keep: Callable[[_Item], bool]
) -> tuple[list[_Item], str | None]:
    """Like `page_of`, with only the items to `keep`."""
    found: list[_Item] = []
    async for batch in in_turns(items[_start(items, order, request) :]):
        found += filter(keep, batch)
        if len(found) > page_size(request):
            break
    return _cut(found, order, request)


async def in_turns(items: Sequence[_Item]) -> AsyncIterator[Sequence[_Item]]:
    """Gives batches, and lets the controller's other work in between, so that no query holds up reports."""
    turn_began_s = time.monotonic()
    for start in range(0, len(items), _BATCH):
        yield items[start : start + _BATCH]
        if time.monotonic() - turn_began_s > _TURN_S:
            await asyncio.sleep(0)
            turn_began_s = time.monotonic()


def _start(items: Sequence[_Item], order: _Order[_Item], request: PageRequest) -> int:
    if not request.page_token:
        return 0
    token = request.page_token[:_MAX_TOKEN_LENGTH]
    # The decoder would take these two of the standard alphabet, with a warning from Python 3.15.
    if "+" not in token and "/" not in token:
        with suppress(ValueError, TypeError, RecursionError):
            place = json.loads(urlsafe_b64decode(token + "=="))
            if isinstance(place, list):
                return bisect.bisect_right(items, tuple(place), key=order)
    raise InvalidError("page_token is not one that this call gave")


def _cut(found: list[_Item], order: _Order[_Item], request: PageRequest) -> tuple[list[_Item], str | None]:
    page = found[: page_size(request)]
    if len(page) == len(found):
        return page, None
    # Encoded, so that it can be pasted into a URL as it is.
    return page, urlsafe_b64encode(json.dumps(order(page[-1])).encode()).decode().rstrip("=")
