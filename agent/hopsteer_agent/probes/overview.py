"""The `probes` table of the agent's status: for each address, how it probes and what that has been worth."""

from typing import Any

from hopsteer_agent.steering.qp_table import QpTable


def probes_overview(table: QpTable, ways: dict[str, dict[str, str | None]], now_ns: int) -> dict[str, Any]:
    senders: dict[str, dict[str, Any]] = {}

    def sender(address: str) -> dict[str, Any]:
        if address not in senders:
            way = ways.get(address, {"backend": None, "note": None})
            senders[address] = {**way, "peers": 0, "predicted": 0, "unpredictable": {}}
        return senders[address]

    for address in ways:
        sender(address)
    for paths in {entry.paths for entry in table.entries.values() if entry.registered}:
        row = sender(paths.src)
        row["peers"] += 1
        if blindness := paths.foresight.blindness(now_ns):
            row["unpredictable"][blindness] = row["unpredictable"].get(blindness, 0) + 1
        else:
            row["predicted"] += paths.foresight.has_agreed
    return senders
