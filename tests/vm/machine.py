"""An emulated Linux host with two NUMA nodes, hyperthreads, swap and huge pages.

It has no network. It reads this machine's programs and the checkout through 9p, and can write only
to the directory that it is given, which it sees as /var/tmp.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.data import ROOT, need

QEMU = "qemu-system-x86_64"
KERNEL = Path(os.environ.get("QYARD_TEST_KERNEL", ROOT / ".kernel"))
# In the order in which they are loaded. Which of them a kernel has built in varies.
_MODULES = (
    *("virtio_ring", "virtio", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_pci"),
    *("netfs", "fscache", "9pnet", "9pnet_virtio", "9p"),
    *("zsmalloc", "lz4_compress", "lz4hc_compress", "zram"),
)
# One thread emulates all eight CPUs, which takes less time than eight that wait for each other.
_HARDWARE = """
    -accel tcg,thread=single -cpu Nehalem -m 1G -smp 8,sockets=2,cores=2,threads=2
    -object memory-backend-ram,id=near,size=512M -numa node,nodeid=0,cpus=0-3,memdev=near
    -object memory-backend-ram,id=far,size=512M -numa node,nodeid=1,cpus=4-7,memdev=far
    -nodefaults -nic none -display none -no-reboot
"""
_FOR_SPEED = "mitigations=off cryptomgr.notests norandmaps tsc=reliable init_on_alloc=0 nowatchdog"
_OPTIONS = f"console=ttyS0 loglevel=1 panic=-1 hugepages=8 {_FOR_SPEED}"


def need_machine():
    has_tools = all(map(shutil.which, (QEMU, "busybox", "cpio")))
    need(has_tools and os.uname().machine == "x86_64", "qemu-system-x86, busybox-static and cpio")
    need(any(KERNEL.glob("boot/vmlinuz-*")), "a kernel for the guest, from tests/vm/get-kernel")


def boot(directory, cgroups, script, timeout_s):
    """Runs a shell script as root in the checkout, and returns all that the console showed."""
    image = max(KERNEL.glob("boot/vmlinuz-*"))
    (exchange := directory / "exchange").mkdir(exist_ok=True)
    exchange.chmod(0o1777)
    shares = _outermost("/usr", ROOT, sys.prefix, sys.base_prefix)
    initrd = _pack(directory, image.name.removeprefix("vmlinuz-"), shares, script)
    command = [QEMU, *_HARDWARE.split(), "-kernel", image, "-initrd", initrd]
    command += ["-append", f"{_OPTIONS} cgroups={cgroups}"]
    command += ["-serial", f"file:{directory}/console", *_share("exchange", exchange, "off")]
    for number, path in enumerate(shares):
        command += _share(f"share{number}", path, "on")
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, timeout=timeout_s, check=True)
        ending = ""
    except subprocess.TimeoutExpired:
        ending = f"\nThe guest was stopped after {timeout_s} s."
    return (directory / "console").read_text(errors="replace") + ending


def _outermost(*paths):
    paths = {Path(path) for path in paths}
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def _share(tag, path, read_only):
    how = f"security_model=none,multidevs=remap,readonly={read_only}"
    return ["-virtfs", f"local,mount_tag={tag},path={str(path).replace(',', ',,')},{how}"]


def _pack(directory, release, shares, script):
    root = directory / "root"
    (root / "boot").mkdir(parents=True)
    root.chmod(0o755)
    shutil.copy(shutil.which("busybox"), root / "boot")
    shutil.copy(Path(__file__).with_name("init"), root)
    (root / "etc").mkdir()
    shutil.copy("/etc/ld.so.cache", root / "etc")  # ctypes finds libraries by it.
    files = KERNEL.glob(f"**/modules/{release}/**/*.ko*")
    modules = {re.sub(r"\.ko.*", "", path.name): path for path in files}
    for number, name in enumerate(filter(modules.__contains__, _MODULES)):
        shutil.copy(modules[name], root / "boot" / f"module{number:02}-{modules[name].name}")
    (root / "boot/shares").write_text("".join(f"{path}\n" for path in shares))
    (root / "boot/script").write_text(f"cd {shlex.quote(str(ROOT))}\n{script}")
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    with (initrd := directory / "initrd").open("wb") as archive:
        command = ["cpio", "--create", "--format=newc", "--owner=0:0", "--quiet"]
        subprocess.run(command, input=names.encode(), stdout=archive, cwd=root, check=True)
    return initrd
