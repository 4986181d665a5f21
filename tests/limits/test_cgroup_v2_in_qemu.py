"""Runs this folder's tests in a virtual machine that has cgroup v2 and swap, and sees the host's files."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

MODULES = ["virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "crc32c_generic", "ext4"]
INIT = """#!/busybox sh
set -e
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144 host /host
cd /host
/busybox mount -t proc proc proc
/busybox mount -t sysfs sys sys
/busybox mount -t cgroup2 cgroup sys/fs/cgroup
/busybox mount -t devtmpfs dev dev
/busybox mkdir dev/shm
/busybox mount -t tmpfs shm dev/shm
/busybox mount -t ext4 dev/vda mnt
/busybox mkswap dev/vdb
/busybox swapon dev/vdb
/busybox ip link set lo up
echo +memory +cpu +pids +io > sys/fs/cgroup/cgroup.subtree_control
/busybox chroot /host /bin/sh -c {command} || true
/busybox poweroff -f
"""


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def build_initramfs(folder, version, command):
    root = folder / "initramfs"
    for name in ("modules", "host"):
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root)
    plan = output("modprobe", "--all", "--show-depends", f"--set-version={version}", *MODULES, text=True)
    files = dict.fromkeys(line.split()[1] for line in plan.splitlines() if line.startswith("insmod"))
    # This one needs a processor feature that qemu's default model lacks.
    for number, file in enumerate(file for file in files if "crc32c-intel" not in file):
        shutil.copy(file, root / "modules" / f"{number:02}-{Path(file).name}")
    (root / "init").write_text(INIT.format(command=shlex.quote(command)))
    (root / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    (folder / "initrd").write_bytes(
        output("busybox", "cpio", "-o", "-H", "newc", input=names.encode(), cwd=root)
    )
    return folder / "initrd"


def run_in_guest(folder, command):
    kernels = [path for path in sorted(Path("/boot").glob("vmlinuz-*")) if os.access(path, os.R_OK)]
    programs = ["qemu-system-x86_64", "busybox", "modprobe", "mkfs.ext4"]
    if not kernels or platform.machine() != "x86_64" or not all(map(shutil.which, programs)):
        pytest.skip(f"needs x86-64, a kernel in /boot, and {', '.join(programs)}")
    initrd = build_initramfs(folder, kernels[-1].name.removeprefix("vmlinuz-"), command)
    disks = [folder / "scratch", folder / "swap"]
    for disk in disks:
        disk.touch()
        os.truncate(disk, 512 << 20)
    output("mkfs.ext4", "-q", disks[0])
    console = output(
        *("qemu-system-x86_64", "-accel", "tcg", "-m", "2G", "-smp", "2", "-nic", "none"),
        *("-nographic", "-no-reboot", "-kernel", kernels[-1], "-initrd", initrd),
        *("-append", "console=ttyS0 loglevel=1 panic=-1"),
        *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
        *(word for disk in disks for word in ("-drive", f"file={disk},if=virtio,format=raw,cache=unsafe")),
        stdin=subprocess.DEVNULL,
    )
    for disk in disks:
        disk.unlink()
    return console.decode(errors="replace")


@pytest.mark.parametrize("files", ["test_cells.py test_cgroups.py", "test_worker.py"])
def test_limits_hold_under_cgroup_v2(tmp_path, files):
    describe = (
        "from makeroom.limits import *; e = choose_enforcer(); print(e.name, sorted(e.enforced)); e.close()"
    )
    python = shlex.quote(sys.executable)
    console = run_in_guest(
        tmp_path,
        f"""
        export PATH={shlex.quote(os.environ["PATH"])} TMPDIR=/mnt HOME=/mnt MAKEROOM_TEST_PATIENCE=10
        cd {shlex.quote(str(Path(__file__).parent))}
        {python} -c '{describe}'
        {python} -m pytest -q --color=no --tb=short -p no:cacheprovider -p no:hypothesispytest --timeout=600 \\
            -k 'not watchdog and not traced and not unsized' {files}
        echo "pytest ended with $?"
        """,
    )
    print(console)

    assert "cgroup v2 ['cpu', 'io', 'memory', 'pids']" in console
    assert "pytest ended with 0" in console
    assert "skipped" not in console
