"""Judges a failover from outside, by what the controllers answered and when, and by no log or etcd key."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from hopsteer_proto.client import Client, ControllerError

# How many isolations the writer leaves in force.
STANDING = 200


class Act(NamedTuple):
    """The controller acted at some moment between the call's being sent and its answer."""

    controller: str
    term: int
    sent_s: float
    answered_s: float


def overlaps(acts: Iterable[Act]) -> list[Act]:
    """The acts that were asked for after a later leader had already acted, or a rival of the same term."""
    acts = list(acts)
    began_s: dict[tuple[int, str], float] = {}
    for act in acts:
        began_s[act.term, act.controller] = min(act.answered_s, began_s.get((act.term, act.controller), 1e99))
    return [
        act
        for act in acts
        if any(
            term >= act.term and (term, name) != (act.term, act.controller) and first_s < act.sent_s
            for (term, name), first_s in began_s.items()
        )
    ]


class Repeater:
    """Does `step` again and again on a thread of its own. It raises at its end what `step` did."""

    def __init__(self, step: Callable[[], None], pause_s: float) -> None:
        self._done, self._error = threading.Event(), None
        self._thread = threading.Thread(target=self._run, args=(step, pause_s))

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        if self._error:
            raise self._error

    def _run(self, step: Callable[[], None], pause_s: float) -> None:
        try:
            while not self._done.wait(pause_s):
                step()
        except Exception as error:
            self._error = error


class Witness:
    """Asks one controller directly, round any partition. Its calls wait in a frozen one's socket."""

    def __init__(self, name: str, client: Client) -> None:
        self.acts: list[Act] = []
        self.asked_s = 0.0
        self._name, self._client = name, client

    def ask(self) -> None:
        self.asked_s = sent_s = time.monotonic()
        with suppress(ControllerError):
            term = self._client.status().leadership.term
            self.acts.append(Act(self._name, term, sent_s, time.monotonic()))


class Writer:
    """Isolates and releases through every address, as an operator's program would. Each reason is unique."""

    def __init__(self, client: Client) -> None:
        self.in_force: dict[str, str] = {}
        self.acknowledged: list[str] = []
        self.spans_s: list[tuple[float, float]] = []
        self.failed = 0
        self.wrong_answers = 0
        self._client, self._numbers = client, count()

    def write(self) -> None:
        number, sent_s = next(self._numbers), time.monotonic()
        reason = f"call {number}"
        try:
            # Every third call releases, so that releases are cut short from the start.
            if self.in_force and (len(self.in_force) >= STANDING or number % 3 == 2):
                node = next(iter(self.in_force))
                was = self.in_force.pop(node)
                lifted = self._client.release(node, reason=reason).isolations
                self.wrong_answers += [isolation.reason for isolation in lifted] != [was]
            else:
                self.wrong_answers += not self._client.isolate(
                    f"n{number}", reason=reason, force=True
                ).is_changed
                self.in_force[f"n{number}"] = reason
        except ControllerError as error:
            print(f"{reason} failed with {error.code}: {error}", file=sys.stderr)
            self.failed += 1
            self.wrong_answers += not error.is_unreachable
            return
        self.acknowledged.append(reason)
        self.spans_s.append((sent_s, time.monotonic()))

    def audit(self) -> dict[str, int]:
        """Call it once the writing has stopped."""
        held = {isolation.subject: isolation.reason for isolation in self._client.isolations()}
        records = Counter(record.reason for record in self._client.audit())
        return {
            "acknowledged": len(self.acknowledged),
            "lost": len(self.in_force.items() - held.items())
            + sum(not records[reason] for reason in self.acknowledged),
            "applied_twice": sum(records[reason] > 1 for reason in self.acknowledged),
            "wrong_answers": self.wrong_answers,
            "failed_calls": self.failed,
        }
