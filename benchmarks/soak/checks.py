"""The checkers. Each sees only what a user could, and its probes say what is wrong, or else `None`."""

import json
import re
import threading
from collections.abc import Iterable, Mapping
from http.client import HTTPConnection, HTTPException
from itertools import cycle
from pathlib import Path
from urllib.parse import urlencode

from paho.mqtt.client import Client as MqttClient
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.soak.members import ETCD_PORT, HTTP_PORT, INFLUXDB_PORT, MQTT_PORT, Member
from hopsteer_proto.client import Client, ControllerError
from hopsteer_runtime.units import SECOND_NS

_TIMEOUT_S = 3
_CRASH = re.compile(r"^.*(Traceback|never retrieved|never awaited|was destroyed but|Fatal Python).*$", re.M)


class Isolations:
    """It alone isolates, so it knows what should be isolated. It repeats a call until that is answered."""

    def __init__(self, client: Client, subjects: Iterable[str]) -> None:
        self.reasons: dict[str, str] = {}
        self.acknowledged = 0
        self.problems: list[str] = []
        self.lock = threading.Lock()
        self._client, self._subjects = client, cycle(subjects)
        self._in_doubt: str | None = None
        self._audited: set[str] = set()

    def step(self) -> None:
        with self.lock:
            try:
                if self._in_doubt is None:
                    self.compare()
                    self._in_doubt = next(self._subjects)
                self._toggle(self._in_doubt)
                self._in_doubt = None
            except ControllerError:
                pass  # whether it answers again in time is for the check of recovery to say

    def compare(self) -> None:
        found = {isolation.subject: isolation.reason for isolation in self._client.isolations()}
        for subject in (found.keys() | self.reasons.keys()) - {self._in_doubt}:
            if (has := found.get(subject)) != (wanted := self.reasons.get(subject)):
                self.problems.append(f"{subject} should be isolated for {wanted!r}, and is for {has!r}")
        self.reasons = found

    def _toggle(self, subject: str) -> None:
        reason = f"call {self.acknowledged}"
        if subject in self.reasons:
            try:
                self._client.release(subject, reason=reason)
            except ControllerError as error:
                if error.code.name != "NOT_FOUND":  # an earlier try was made, and its answer lost
                    raise
            del self.reasons[subject]
        else:
            self._client.isolate(subject, reason=reason, force=True)
            self.reasons[subject] = reason
        self._audited.add(reason)
        self.acknowledged += 1

    def unaudited(self) -> str | None:
        lost = self._audited - {record.reason for record in self._client.audit(page_size=5000)}
        return f"the audit log lacks {len(lost)} acknowledged calls, such as {min(lost)}" if lost else None


def _get(member: Member, port: int, path: str) -> tuple[int, bytes]:
    connection = HTTPConnection(member.address, port, timeout=_TIMEOUT_S)
    try:
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.status, answer.read()
    except (OSError, HTTPException):
        return 0, b""
    finally:
        connection.close()


def leaders(controllers: Iterable[Member]) -> list[Member]:
    answers = ((member, *_get(member, HTTP_PORT, "/healthz")) for member in controllers)
    return [member for member, status, body in answers if status == 200 and b"standby" not in body]


def not_serving(controllers: list[Member], etcd: Iterable[Member]) -> str | None:
    asked = [(member, HTTP_PORT, "/healthz") for member in controllers]
    for member, port, path in asked + [(member, ETCD_PORT, "/health") for member in etcd]:
        if _get(member, port, path)[0] != 200:
            return f"{member.name} is not healthy"
    return None if (count := len(leaders(controllers))) == 1 else f"{count} controllers lead"


def not_reporting(client: Client, names: Iterable[str], *, within_ns: int) -> str | None:
    heard = {agent.name for agent in client.agents() if agent.connected and agent.age_ns < within_ns}
    return f"nothing is heard from {', '.join(silent)}" if (silent := sorted(set(names) - heard)) else None


def influxdb_behind(influxdb: Member, since_ns: int) -> str | None:
    query = urlencode({"db": "hopsteer", "epoch": "ns", "q": "SELECT last(links) FROM hopsteer_fabric"})
    status, body = _get(influxdb, INFLUXDB_PORT, f"/query?{query}")
    if status != 200 or not (series := json.loads(body)["results"][0].get("series")):
        return "InfluxDB has no roll-up"
    behind_ns = since_ns - series[0]["values"][0][0]
    return f"InfluxDB's last roll-up is {behind_ns / SECOND_NS:.0f} s too old" if behind_ns > 0 else None


def read_retained(broker: Member) -> dict[str, bytes]:
    """The second subscription is acknowledged after all that the first one brings."""
    retained, granted = {}, []
    client = MqttClient(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: retained.update({message.topic: message.payload})
    client.on_subscribe = lambda *answer: granted.append(answer)
    try:
        client.connect(broker.address, MQTT_PORT)
    except OSError:
        return {}
    client.subscribe([("hopsteer/status", 0), ("hopsteer/state/isolation/#", 0)])
    client.subscribe("end")
    while len(granted) < 2 and not client.loop(_TIMEOUT_S):
        pass
    client.disconnect()
    return retained


def broker_behind(retained: Mapping[str, bytes], reasons: Iterable[str]) -> str | None:
    payloads = {topic: json.loads(payload) for topic, payload in retained.items() if payload}
    if (status := payloads.pop("hopsteer/status", {}).get("status")) != "online":
        return f"the broker's status is {status}"
    wrong = {payload["isolation"]["isolation"]["reason"] for payload in payloads.values()} ^ set(reasons)
    return f"the broker is wrong about {', '.join(sorted(wrong))}" if wrong else None


def crashes(logs: Iterable[Path]) -> list[str]:
    found = ((path, _CRASH.search(path.read_text(errors="replace"))) for path in logs)
    return [f"{path} has: {match[0]}" for path, match in found if match]
