"""Where the verbs shim's libraries are. Their sources are in agent/verbs_shim."""

from pathlib import Path

LIBRARY_DIR = Path(__file__).resolve().parent / "lib"
# For programs that are linked to verbs, and for those that open it as NCCL does.
PRELOADED_NAME = "libhopsteer_verbs.so"
OPENED_NAME = "libibverbs.so"

NOT_BUILT = "the verbs shim was not built when Hopsteer was installed"
HOW_TO_BUILD = "install a C compiler, and then Hopsteer again"


def is_built(folder: Path = LIBRARY_DIR) -> bool:
    return all((folder / name).is_file() for name in (PRELOADED_NAME, OPENED_NAME))
