"""An editable install finds every file. These show, with no compiling, that a wheel would have them too."""

import ast
import re
import tomllib

from hopsteer.bundled_files import FOLDERS
from tests.support.needs import PROJECT


def test_every_file_in_a_package_is_a_module_or_package_data():
    setuptools = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["setuptools"]
    patterns, present, packed = setuptools["package-data"], set(), set()
    for root in map(PROJECT.joinpath, setuptools["package-dir"].values()):
        present |= {path for path in root.rglob("[!.]*.*") if path.suffix not in (".pyc", ".so")}
        for package in (path.parent for path in root.rglob("__init__.py")):
            name = ".".join(package.relative_to(root.parent).parts)
            for pattern in ("*.py", *patterns["*"], *patterns.get(name, ())):
                packed.update(package.glob(pattern))
    assert len(present) > 500
    assert sorted(present - packed) == []


def test_this_release_is_frozen_and_the_manifests_name_its_image():
    version = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["version"]
    manifests = "".join(path.read_text() for path in PROJECT.glob("deploy/kubernetes/*"))
    assert set(re.findall(r"\bhopsteer:(\d\S*)", manifests)) == {version}
    assert (PROJECT / "tests/release" / version / "surface.txt").exists()


def test_the_build_bundles_the_folders_that_the_command_gives_out():
    assert ast.literal_eval(re.search(r"BUNDLED = (.*)", (PROJECT / "setup.py").read_text())[1]) == [*FOLDERS]
    grafted = re.findall(r"graft (.*)", (PROJECT / "MANIFEST.in").read_text())
    assert {folder.partition("/")[0] for folder in FOLDERS} <= set(grafted)
