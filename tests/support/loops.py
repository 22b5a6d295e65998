import asyncio
from functools import wraps


def in_a_loop(test):
    """Runs an `async` test in an event loop of its own."""
    return wraps(test)(lambda *arguments, **fixtures: asyncio.run(test(*arguments, **fixtures)))
