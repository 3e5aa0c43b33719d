"""Turns the namespaces that `unshare` made into a container, then becomes its shell.

Run as a script, once per container, so it imports next to nothing. Its one argument is a file that `embedded.py`
wrote. Mounts are system calls here because a `mount` process for each would cost more than all the rest.
"""

import ctypes
import marshal
import os
import sys

_RDONLY, _NOSUID, _NODEV, _NOEXEC, _REMOUNT, _BIND, _REC, _UNBINDABLE = 1, 2, 4, 8, 32, 4096, 16384, 1 << 17
_LOCKED_OPTIONS = {b"nosuid": _NOSUID, b"nodev": _NODEV, b"noexec": _NOEXEC}
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41, "riscv64": 41, "loongarch64": 41, "ppc64le": 203, "s390x": 217}
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)
    return result


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    _check(_libc.mount(*names, ctypes.c_ulong(flags), options.encode()), f"mounting {source or target}")


def _make_mount_point(source: str, target: str) -> None:
    if not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.isdir(source):
            os.mkdir(target)
        else:
            os.close(os.open(target, os.O_CREAT, 0o644))


def _bind(source: str, target: str) -> None:
    _make_mount_point(source, target)
    _mount(source, target, flags=_BIND | _REC)


def _within(root: str, path: str) -> str:
    """With links followed as the container would. From out here, an absolute one leads to the host's own files."""
    outside = os.open("/", os.O_RDONLY)
    os.chroot(root)
    real = os.path.realpath(path)
    os.fchdir(outside)
    os.chroot(".")
    os.close(outside)
    return root + real


def _mirror(folder: str, root: str, hidden: list[str], new: list[str]) -> None:
    """Show the host's `folder`. Where a mount point must be added, its children are shown one by one."""
    for item in os.scandir(folder):
        if item.path in hidden:
            continue
        if item.is_symlink():
            os.symlink(os.readlink(item.path), root + item.path)
        elif any(path.startswith(item.path + "/") for path in new):
            os.mkdir(root + item.path)
            _mirror(item.path, root, hidden, new)
        else:
            _bind(item.path, root + item.path)


def _make_read_only(top: str) -> None:
    """`top` and every mount below it. A remount must repeat the options that the host has locked."""
    with open("/proc/self/mountinfo", "rb") as table:
        rows = [line.split(b" ") for line in table]
    for row in rows:
        point = os.fsdecode(row[4].decode("unicode_escape").encode("latin-1") if b"\\" in row[4] else row[4])
        if (point + "/").startswith(top + "/"):
            flags = sum(_LOCKED_OPTIONS.get(option, 0) for option in row[5].split(b","))
            try:
                _mount("", point, flags=_REMOUNT | _BIND | _RDONLY | flags)
            except OSError:
                # A mount that is covered by another, or out of our reach, is out of the build's reach too.
                if os.path.ismount(point) and not os.statvfs(point).f_flag & os.ST_RDONLY:
                    raise


def _make_dev(dev: str, shm_size_bytes: int) -> None:
    _mount("tmpfs", dev, "tmpfs", options="mode=755")
    for name in ("null", "zero", "full", "random", "urandom", "tty"):
        _bind(f"/dev/{name}", f"{dev}/{name}")
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{number}", f"{dev}/{name}")
    os.symlink("/proc/self/fd", f"{dev}/fd")
    os.symlink("pts/ptmx", f"{dev}/ptmx")
    os.mkdir(f"{dev}/pts")
    _mount("devpts", f"{dev}/pts", "devpts", options="newinstance,ptmxmode=0666")
    os.mkdir(f"{dev}/shm")
    _mount("tmpfs", f"{dev}/shm", "tmpfs", options=f"size={shm_size_bytes}")


def _raise_loopback() -> None:
    socket = _check(_libc.socket(2, 2, 0), "opening a socket")  # AF_INET, SOCK_DGRAM
    request = b"lo".ljust(16, b"\0") + (1).to_bytes(2, sys.byteorder).ljust(24, b"\0")  # IFF_UP
    _check(_libc.ioctl(socket, 0x8914, request), "raising the loopback interface")  # SIOCSIFFLAGS
    os.close(socket)


def main(plan_file: str) -> None:
    with open(plan_file, "rb") as file:
        plan = marshal.load(file)
    os.chdir(plan["folder"])
    with open("pid", "w") as pid_file:
        pid_file.write(os.readlink("/proc/self"))  # still the host's /proc
    root = f"{plan['folder']}/root"
    binds: list[tuple[str, str, bool]] = plan["binds"]
    os.umask(0o022)

    if plan["layers"]:
        # Without `volatile`, the end of each container would flush the whole disk.
        lower = ":".join(map(str, range(plan["layers"])))
        _mount(
            "overlay", "merged", "overlay", options=f"lowerdir={lower},upperdir=files,workdir=work,userxattr,volatile"
        )
    _mount("tmpfs", root, "tmpfs", options="mode=755")
    _mount("", root, flags=_UNBINDABLE)
    new = [target for _, target, _ in binds if not os.path.exists(target)]
    _mirror("/", root, plan["hidden"], new)
    for folder in plan["hidden"]:
        os.makedirs(root + folder, exist_ok=True)
    for source, target, _ in binds:
        if target in new:
            _make_mount_point(source, root + target)
    _make_read_only(root)

    _mount("tmpfs", f"{root}/run", "tmpfs", options="mode=755")
    _make_dev(f"{root}/dev", plan["shm_size_bytes"])
    _mount("proc", f"{root}/proc", "proc", _NOSUID | _NODEV | _NOEXEC)
    # These obey the real user id, which may be root's.
    for name in ("sys", "sysrq-trigger", "irq", "bus"):
        if os.path.exists(path := f"{root}/proc/{name}"):
            _bind(path, path)
            _mount("", path, flags=_REMOUNT | _BIND | _RDONLY | _NOSUID | _NODEV | _NOEXEC)
    for source, target, read_only in binds:
        _bind(source, point := _within(root, target))
        if read_only:
            _make_read_only(point)

    os.chdir(root)
    _check(_libc.syscall(_PIVOT_ROOT[os.uname().machine], b".", b"."), "changing the root")
    _check(_libc.umount2(b".", 2), "detaching the host's root")  # MNT_DETACH
    os.chdir("/")
    hostname = plan["hostname"].encode()
    _check(_libc.sethostname(hostname, len(hostname)), "setting the host name")
    if not plan["network"]:
        _raise_loopback()
    for capability in range(64):
        if capability not in plan["capabilities"] and _libc.prctl(23, capability, 0, 0, 0) == 1:  # PR_CAPBSET_READ
            _check(_libc.prctl(24, capability, 0, 0, 0), "dropping capabilities")  # PR_CAPBSET_DROP
    for signal in range(1, 32):  # Python and `nohup` ignore some, which would be inherited
        _libc.signal(signal, None)
    os.execve(plan["command"][0], plan["command"], plan["env"])


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
