"""Debian's kernel and a small RAM disk for it, both kept under build/. Nothing is installed."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

TREE = Path(__file__).resolve().parents[2]
KERNEL = TREE / "build/rxe/kernel"

_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "virtio_net", "crc32_generic", "rdma_rxe")


def _output(*command: str | Path, **options) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def fetch_kernel() -> Path:
    """The folder holds `vmlinuz`, and `modules/` in the order of loading."""
    if KERNEL.exists():
        return KERNEL
    KERNEL.parent.mkdir(parents=True, exist_ok=True)
    package = re.search(r"Depends: (linux-image-\S+)", _output("apt-cache", "depends", "linux-image-amd64"))
    assert package, "apt knows no linux-image-amd64; this needs Debian on amd64, after apt-get update"
    with tempfile.TemporaryDirectory(dir=KERNEL.parent) as folder:
        root, kept = Path(folder), Path(folder, "kept")
        _output("apt-get", "download", "-qq", package[1], cwd=root)
        _output("dpkg-deb", "--extract", *root.glob("*.deb"), root)
        if not (root / "lib").exists():
            (root / "lib").symlink_to("usr/lib")
        (image,) = root.glob("boot/vmlinuz-*")
        version = image.name.removeprefix("vmlinuz-")
        _output("depmod", "--basedir", root, version)
        needed = _output("modprobe", "--show-depends", "-d", root, "-S", version, "--all", *_MODULES)
        (kept / "modules").mkdir(parents=True)
        for index, module in enumerate(dict.fromkeys(re.findall(r"^insmod (\S+)", needed, re.MULTILINE))):
            shutil.copy(module, kept / f"modules/{index:02}-{Path(module).name}")
        shutil.copy(image, kept / "vmlinuz")
        kept.rename(KERNEL)
    return KERNEL


def build_ram_disk(folder: Path, shared: list[Path]) -> Path:
    """`init` mounts the shared folders at the paths that they have here."""
    root = folder / "root"
    shutil.copytree(fetch_kernel() / "modules", root / "modules")
    shutil.copytree("/etc/libibverbs.d", root / "etc/libibverbs.d")
    shutil.copy("/etc/ld.so.cache", root / "etc")
    shutil.copy(shutil.which("busybox") or "busybox", root / "busybox")
    shutil.copy(Path(__file__).with_name("init.sh"), root / "init")
    (root / "init").chmod(0o755)
    (root / "shared").write_text("".join(f"{path}\n" for path in shared))
    names = "".join(f"{path.relative_to(root)}\n" for path in root.rglob("*"))
    archive = folder / "initrd.cpio"
    _output("cpio", "--create", "--format=newc", "--quiet", "-O", archive, input=names, cwd=root)
    return archive
