"""A short seeded run of every target, and proof that the harness sees faults. `make fuzz` is the long run."""

import logging
import subprocess
import sys

import pytest

from tests.fuzz import harness, sanitized
from tests.fuzz.harness import Target, fuzz
from tests.fuzz.targets import TARGETS
from tests.support import needs


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=needs.sanitizers if "actuator" in name else ()) for name in TARGETS]
)
def test_changed_inputs_are_read_or_refused_as_documented(name):
    run = fuzz(TARGETS[name], TARGETS[name].quick)
    assert not run.faults, run.describe_faults()
    assert run.outcomes["read"], f"every input was turned away: {run.outcomes}"


def _fuzz_toy(misbehave):
    inputs = iter([b"good", b"bad", b"good"])

    def start(run):
        yield [b"good"], lambda data: misbehave() if data == b"bad" else None

    return fuzz(Target("toy", start, lambda *_: next(inputs), KeyError), 3)


def _log_and_go_on():
    logging.getLogger("toy").error("failed", exc_info=_caught())


def _caught():
    try:
        int("x")
    except ValueError as error:
        return error


def _spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("misbehave", "fault"),
    [(lambda: [][0], "IndexError"), (_log_and_go_on, "ValueError"), (_spin, "HangError")],
)
def test_the_harness_notes_a_fault_with_its_input(monkeypatch, misbehave, fault):
    monkeypatch.setattr(harness, "HANG_AFTER_S", 0.1 if misbehave is _spin else 5)
    faults = _fuzz_toy(misbehave).faults
    assert [(key.split()[0], data) for key, (data, _) in faults.items()] == [(fault, b"bad")]


def test_a_documented_refusal_is_no_fault():
    run = _fuzz_toy(lambda: {}[0])
    assert (run.faults, len(run.outcomes)) == ({}, 1)


@needs.sanitizers
@pytest.mark.parametrize(("length", "is_seen"), [(21, False), (22, True)])
def test_under_the_sanitizer_an_input_ends_where_its_allocation_does(length, is_seen):
    program = (
        "import ctypes; from tests.fuzz.harness import fenced;"
        f"ctypes.CDLL(None).memchr(fenced(bytes(range(1, 22))), 99, {length})"
    )
    environment = sanitized.environment(needs.PROJECT)
    result = subprocess.run(
        [sys.executable, "-S", "-c", program], env=environment, capture_output=True, text=True
    )
    assert (bool(result.returncode), "AddressSanitizer" in result.stderr) == (is_seen, is_seen), result.stderr
