"""Installs Hopsteer as a user would, outside the checkout, and tries it there: `make test-install`.

It needs only the standard library, and installs for the Python that runs it. Each run compiles everything.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

PROJECT = Path(__file__).resolve().parents[2]
PAGE = PROJECT / "controller/hopsteer_controller/page/static"
SCENARIOS = PROJECT / "sim_fabric/hopsteer_sim/scenario/bundled"
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "HOPSTEER"))}


def run(*command):
    return subprocess.check_output(list(map(str, command)), env=ENVIRONMENT, text=True)


def pip(folder, *arguments):
    run(folder / "bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments)


def build_wheel(scratch):
    """`build` makes the sdist first, and the wheel from that, so a file that the sdist lacks is missed."""
    venv.create(scratch / "builder", symlinks=True, with_pip=True)
    pip(scratch / "builder", "build")
    run("git", "clone", "--quiet", PROJECT, scratch / "source")
    run(scratch / "builder/bin/python", "-m", "build", "--outdir", scratch / "dist", scratch / "source")
    (wheel,) = (scratch / "dist").glob("*.whl")
    return wheel


def check_demo(hopsteer):
    story = run(hopsteer, "demo")
    for words in ("Agents made", "Silent loss on leaf", "It has isolated host", "The controller gives it"):
        assert words in story, story


def check_page(hopsteer):
    command = [hopsteer, "demo", "--serve", "--json", "--http", "127.0.0.1:0", "--story", "none"]
    fetch = build_opener(ProxyHandler({})).open
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE) as demo:
        try:
            url = json.loads(demo.stdout.readline())["url"].rstrip("/")
            assert b"<title>" in fetch(url, timeout=60).read()
            for path in set(PAGE.iterdir()) - {PAGE / "index.html"}:
                assert fetch(f"{url}/page/{path.name}", timeout=60).read(), path.name
        finally:
            demo.terminate()
    assert demo.returncode == 0


def check_scenarios(hopsteer):
    listed = run(hopsteer, "sim", "list")
    assert [path.stem for path in SCENARIOS.glob("*.toml") if path.stem not in listed] == []
    assert json.loads(run(hopsteer, "sim", "run", "incast", "--json"))["mean_fct_us"] > 0


def check_shim(hopsteer):
    if sys.platform == "linux":
        mapped = run(hopsteer, "run", "--", "cat", "/proc/self/maps")
        assert "site-packages/hopsteer_agent/verbs_shim/lib/libhopsteer_verbs.so" in mapped


def check_files(hopsteer):
    run(hopsteer, "files", ".")
    tracked = run(
        "git", "-C", PROJECT, "ls-tree", "-r", "--name-only", "HEAD", "dashboards", "deploy", "examples"
    )
    assert [name for name in tracked.split() if "/generator/" not in name and not Path(name).exists()] == []
    assert json.loads(Path("dashboards/json/fabric.json").read_text())["panels"]
    assert json.loads(run(hopsteer, "analyze", "examples/lab-collision.pcap.gz", "--json"))["findings"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["wheel", "git"], help="either way, what is committed")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="install into this environment, and leave it"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="hopsteer-install-") as name:
        scratch = Path(name)
        folder = (arguments.keep or scratch / "venv").absolute()
        os.chdir(scratch)
        venv.create(folder, symlinks=True, with_pip=True)
        pip(folder, build_wheel(scratch) if arguments.source == "wheel" else f"git+{PROJECT.as_uri()}")
        for check in (check_demo, check_page, check_scenarios, check_shim, check_files):
            check(folder / "bin/hopsteer")
            subject = check.__name__.removeprefix("check_")
            print(f"Python {sys.version.split()[0]}, from {arguments.source}: {subject} passed", flush=True)


if __name__ == "__main__":
    main()
