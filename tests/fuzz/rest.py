"""Runs schemathesis against a real controller on loopback, which knows a small fabric with a lossy link."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from itertools import count

from hopsteer_topology import format_topology
from tests.controller.test_api import ADDRESSES, FABRIC, TRAFFIC
from tests.support.agent_stream import agent
from tests.support.daemons import Controller, eventually

# A schema cannot say which names exist, and the API takes more spellings than its schema lists. So the checks
# that valid requests pass and that invalid ones fail are left out.
CHECKS = (
    *("not_a_server_error", "status_code_conformance", "content_type_conformance"),
    *("response_schema_conformance", "ignored_auth", "unsupported_method", "allow_header_conformance"),
)
_ENDLESS = "/api/v1/watch"


@contextmanager
def controller_with_traffic(folder):
    folder.mkdir(exist_ok=True)
    (folder / "fabric.json").write_text("".join(format_topology(FABRIC)))
    done = threading.Event()
    with (
        Controller(folder, "--no-plan", "--topology", folder / "fabric.json") as controller,
        agent(controller, "host2", nic_addresses=[ADDRESSES["host2"]]) as stream,
        controller.client() as client,
    ):

        def report():
            for sequence in count(1):
                stream.report(sequence, TRAFFIC)
                if done.wait(0.1):
                    return

        reporter = threading.Thread(target=report)
        reporter.start()
        try:
            eventually(client.findings)
            yield controller
        finally:
            done.set()
            reporter.join()


def run_schemathesis(controller, *flags, seed=1):
    """Gives the finished process, and its report."""
    report = controller.folder / "report.json"
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{controller.url}/openapi.json"),
        f"--header=Authorization: Bearer {controller.token('operator')}",
        *(
            f"--checks={','.join(CHECKS)}",
            f"--exclude-path={_ENDLESS}",
            f"--seed={seed}",
            "--max-redirects=0",
        ),
        *("--generation-database=none", "--suppress-health-check=all", "--request-timeout=60"),
        *("--no-color", "--warnings=off", f"--report-json-path={report}", *flags),
    ]
    environment = os.environ | {"no_proxy": "*"}
    result = subprocess.run(command, cwd=controller.folder, env=environment, capture_output=True, text=True)
    assert report.exists(), result.stdout + result.stderr
    return result, json.loads(report.read_text())
