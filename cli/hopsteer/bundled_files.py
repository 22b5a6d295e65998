"""The dashboards, deployment files and examples that come with the package."""

from pathlib import Path

from hopsteer_runtime.errors import BadInputError, HopsteerError

# setup.py copies these folders of the project into a wheel.
FOLDERS = ("dashboards/json", "dashboards/provisioning", "deploy", "examples")

_IN_A_WHEEL = Path(__file__).resolve().with_name("bundled")
_ROOT = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else _IN_A_WHEEL.parents[2]


def bundled_names() -> list[Path]:
    """From the project's root, so that the manual's paths hold wherever they are copied."""
    paths = (path for folder in FOLDERS for path in (_ROOT / folder).rglob("*") if path.is_file())
    return sorted(path.relative_to(_ROOT) for path in paths)


def copy_bundled(folder: Path, *, force: bool) -> list[Path]:
    """These are files that people edit, so without `force` nothing is written if one of them differs."""
    try:
        contents = {folder / name: (_ROOT / name).read_bytes() for name in bundled_names()}
        wanted = [path for path, data in contents.items() if not path.exists() or path.read_bytes() != data]
        if not force and (edited := [path for path in wanted if path.exists()]):
            others = f", like {len(edited) - 1} more" if edited[1:] else ""
            raise BadInputError(
                f"{edited[0]} differs from this release's{others}; name another folder, or pass --force"
            )
        for path in wanted:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents[path])
    except OSError as error:
        raise HopsteerError(f"cannot write {error.filename or folder}: {error.strerror}") from None
    return list(contents)
