"""The limit on open files. Each connection takes one, and the usual soft limit is 1,024."""

import resource
from contextlib import suppress

# Where the hard limit is unlimited, the kernel still has one of its own.
_ENOUGH = 1 << 20


def raise_descriptor_limit() -> int:
    """As far as the hard limit allows. Returns the limit that is then in force."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _ENOUGH if soft == resource.RLIM_INFINITY else soft
