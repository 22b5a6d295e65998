import re
import subprocess
import sys

import pytest

from tests.support import needs
from tests.support.daemons import Controller, hopsteer

PAGES = [needs.PROJECT / "README.md", *sorted(needs.PROJECT.glob("docs/*.md"))]
EXAMPLES = [
    code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


def test_the_readme_shows_what_the_demo_prints():
    printed = hopsteer("analyze", "examples/lab-collision.pcap.gz", cwd=needs.PROJECT).stdout
    shown = re.search(r"```text\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1]
    assert set(shown.splitlines()) <= set(printed.splitlines())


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
        headings = re.findall(
            r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.MULTILINE
        )
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
