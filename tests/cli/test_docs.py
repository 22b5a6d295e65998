import re
import subprocess
import sys

import pytest

from hopsteer_sim.scenario.scenario import Scenario
from tests.support import needs
from tests.support.daemons import Controller, hopsteer_json
from tests.support.manual import PAGES

EXAMPLES = [
    code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (needs.PROJECT / page).read_text(), re.DOTALL)[1]


def test_the_manuals_scenario_runs_and_every_key_is_explained(tmp_path):
    (tmp_path / "s.toml").write_text(block("docs/simulator.md", "toml"))
    assert hopsteer_json("sim", "run", tmp_path / "s.toml")["workloads"][0]["bus_gbytes_per_s"] > 0
    manual = "".join(
        (needs.PROJECT / f"docs/{page}.md").read_text() for page in ("simulator", "topology", "agent")
    )
    tables = Scenario.model_json_schema()["$defs"].values()
    keys = {key for table in tables for key in table["properties"]}
    assert [key for key in keys if not re.search(rf"[`.]{key}`", manual)] == []


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_python_examples_run(code, folder):
    (folder / "examples").symlink_to(needs.PROJECT / "examples")
    with Controller(folder) as controller:
        code = code.replace("127.0.0.1:7471", controller.address)
        code = code.replace("ActuatorClient()", "ActuatorClient('actuator.sock')")
        result = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
