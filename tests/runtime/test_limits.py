from pathlib import Path
from random import Random

import pytest

from hopsteer_runtime.addresses import is_local
from hopsteer_runtime.backoff import Backoff
from hopsteer_runtime.bounded import BoundedQueue, LruTable
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.errors import HopsteerError
from hopsteer_runtime.output_file import open_output
from hopsteer_runtime.units import format_bytes, format_duration, format_share
from tests.support import needs


def test_backoff_grows_to_its_cap_with_jitter_and_resets():
    backoff = Backoff(Random(1), first_s=1, longest_s=16)
    delays = [backoff.next_delay_s() for _ in range(50)]
    assert delays[0] <= 1
    assert 4 <= min(delays[4:]) < 6 < 14 < max(delays) <= 16
    backoff.reset()
    assert backoff.next_delay_s() <= 1


def test_a_bucket_gives_its_burst_and_then_its_rate():
    bucket = TokenBucket(per_s=10, burst=3)
    assert sum(bucket.take(ms * 10**6) for ms in range(1050)) == 13
    assert bucket.available(10**12) == 3


def test_bounded_containers_shed_the_oldest_and_count_it():
    line, table = BoundedQueue(2), LruTable(2)
    for item in "abac":
        line.append(item)
        table.touch(item, str.upper)
    assert (list(line), line.shed, table, table.shed) == (["a", "c"], 2, {"a": "A", "c": "C"}, 1)


@pytest.mark.parametrize(
    ("target", "local"),
    [
        ("127.0.0.5:1", True),
        ("[::1]:1", True),
        ("unix:/x", True),
        ("[::]:1", False),
        ("localhost.example:1", False),
    ],
)
def test_what_counts_as_this_machine(target, local):
    assert is_local(target) is local


def test_quantities_for_people():
    assert [format_bytes(n) for n in (None, 0, 999, 999_700, 118_602)] == [
        "-",
        "0 B",
        "999 B",
        "1 MB",
        "119 kB",
    ]
    assert [format_duration(n) for n in (1500, 7200 * 10**9)] == ["1.5 us", "2 h"]
    assert [format_share(n) for n in (0.2, 0.000_12, 2e-7)] == ["20.0%", "0.012%", "0.00002%"]


@needs.linux
def test_a_full_disk_is_an_error_that_names_the_file():
    with pytest.raises(HopsteerError, match="/dev/full: No space"), open_output(Path("/dev/full")) as stream:
        stream.write(b"x")
