"""Make an entry's compilers repeatable, cached and observed, with no change to its build.

The work is done by the scripts in `sh/`, which this module installs in the container.
"""

import hashlib
import os
import posixpath
import re
import shlex
import sys
from dataclasses import dataclass, field

from orchestrator.devices.vendor import Vendor
from orchestrator.engines.seam import CCACHE_PATH
from orchestrator.errors import EngineError, UsageError
from orchestrator.matrix.entry import Entry
from orchestrator.results.toolchain import Toolchain
from orchestrator.toolchains.fingerprint import NVCC
from orchestrator.toolchains.fitness import in_range
from orchestrator.toolchains.workspace import HOME, PYTORCH_NVCC, Workspace, script, script_names
from orchestrator.values import parse_size

SIZE_VARIABLE = "SAMEBUILD_CCACHE_SIZE"
_DEFAULT_SIZE = "5g"
_DEPEND_MODE = ">= 3.7"
# Where no shell expands them, as under sccache, these are harmless definitions.
_NVCC_FLAG = f"-Xcompiler=-D__samebuild=`{HOME}/nvcc-host`"
_CUDAFE_FLAG = f"-D__samebuild=`{HOME}/nvcc-seed`"
_LAUNCHERS = [f"CMAKE_{language}_COMPILER_LAUNCHER" for language in ("C", "CXX", "CUDA", "HIP")]
_BYTES_PER_THREAD = 2 << 30
_SHARED = ("log.sh", "folders.sh")
# Each file in the container, and the scripts that it is made of. A stub reads one of the first; the next are run.
_SOURCED = {
    "compile": (*_SHARED, "names.sh", "jobs.sh", "link.sh", "compile.sh"),
    "assemble": ("log.sh", "assemble.sh"),
    "archive": ("archive.sh",),
    "launch": ("launch.sh",),
    "linker": ("folders.sh", "link.sh", "linker.sh"),
    "exec": ("exec.bash",),
    "cache": ("cache.sh",),
    "key": ("words.awk", "options.awk", "programs.awk", "key.awk"),
    "lookups": ("words.awk", "includes.awk", "lookups.awk"),
    **dict.fromkeys(("object.c", "calls", "objects"), ()),
}
_PROGRAMS = {
    "launcher": ("launcher.sh",),
    "pytorch-nvcc": ("pytorch-nvcc.sh",),
    "miss": ("folders.sh", "jobs.sh", "miss.sh"),
    **{hook: (*_SHARED, "nvcc-hooks.sh", f"{hook}.sh") for hook in ("nvcc-host", "nvcc-seed", "nvcc-fatbin")},
}


@dataclass(frozen=True)
class Assistance:
    prelude: str = ""
    """Shell text to run before each phase after `setup`. It needs only the container's files."""
    additions: list[str] = field(default_factory=list)
    """What is added that can change the bytes, for the record."""


def signature(entry: Entry, vendor: Vendor) -> str:
    """A digest of all that we add to a build, for its key. Our comments and this host are no part of it."""
    stubs = [_stubs_digest(entry.reproducible), _LAUNCHERS, vendor.compilers]
    added = [entry.ccache, vendor.arch_variables(entry.arch), stubs if entry.reproducible or entry.ccache else None]
    return hashlib.sha256(repr(added).encode()).hexdigest()


def prepare(workspace: Workspace, toolchain: Toolchain, entry: Entry, *, ccache: bool, vendor: Vendor) -> Assistance:
    """Install the stubs, in one container call.

    With `ccache=False` nothing is taken from any ccache, yet the build sees the same paths and gives the same bytes.
    """
    prelude = [_default(*pair) for pair in vendor.arch_variables(entry.arch).items()]
    prelude += [] if ccache else ["export CCACHE_DISABLE=1 SCCACHE_RECACHE=1"]
    has_ccache = entry.ccache and in_range(toolchain.tools.get("ccache", "0"), _DEPEND_MODE)
    if not (entry.reproducible or entry.ccache):
        return Assistance("\n".join(prelude))
    has_nvcc = any(compiler.family == NVCC for compiler in toolchain.compilers)
    pin_nvcc = entry.reproducible and has_nvcc
    threads = min(entry.cpus or len(os.sched_getaffinity(0)), (entry.memory or sys.maxsize) // _BYTES_PER_THREAD)
    settings = {
        "sb_pin": "1" if entry.reproducible else "",
        "sb_nvcc_flag": _NVCC_FLAG,
        "sb_cudafe_flag": _CUDAFE_FLAG,
        "sb_vendor_compilers": " ".join(map(posixpath.basename, vendor.compilers)),
        "sb_ccache": CCACHE_PATH if entry.ccache and ccache else "",
        "sb_ccache_size": f"{max(_size_bytes() >> 10, 1)}Ki",
        "sb_signature": _stubs_digest(entry.reproducible),
        "sb_most_threads": str(int(threads)),
        "sb_kilobytes_each": str(_BYTES_PER_THREAD >> 10),
    }
    captured = workspace.capture(_installer(settings, has_ccache))
    if "@@ done" not in captured.text:
        raise EngineError(f"could not write to {HOME}: {captured.text.strip()[-500:]}")

    for mirror, folder in re.findall(r"^@@ mirror ([^:\n]*):(.*)$", captured.text, re.MULTILINE):
        prelude.append(_put_before(mirror, folder))
    prelude += [_default(name, f"{HOME}/launcher") for name in _LAUNCHERS]
    if has_nvcc and not any(compiler.family == "hipcc" for compiler in toolchain.compilers):
        prelude.append(_default("PYTORCH_NVCC", PYTORCH_NVCC))
    if pin_nvcc:
        prelude += [_prepend("NVCC_PREPEND_FLAGS", _NVCC_FLAG), _prepend("CUDAFE_FLAGS", _CUDAFE_FLAG)]
    if has_ccache and ccache:
        # A ccache that the build reaches past the stubs would use its own, incomplete key.
        prelude.append(f'export CCACHE_DIR={CCACHE_PATH} CCACHE_DISABLE="${{CCACHE_DISABLE:-samebuild}}"')
    return Assistance("\n".join(prelude), _additions(entry, pin_nvcc))


def _additions(entry: Entry, pin_nvcc: bool) -> list[str]:
    always = [
        "gcc, clang: -frandom-seed with LTO or coverage; -ffile-prefix-map and -cuid in a random temporary folder",
        "ld: a build-id that leaves out the name of a random temporary folder in RPATH",
        "ar, ranlib: D where it is not the default",
    ]
    nvcc = ["nvcc: temporary names without the process id; --frandom-seed for each object, where it has the option"]
    return [*(nvcc if pin_nvcc else []), *(always if entry.reproducible else [])]


def _size_bytes() -> int:
    try:
        return parse_size(os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE)
    except ValueError as error:
        raise UsageError(f"{SIZE_VARIABLE}: {error}") from None


def _stubs_digest(reproducible: bool) -> str:
    ours = [script(name) for name in script_names() if name != "probe.sh"]
    return hashlib.sha256(repr([ours, _NVCC_FLAG, _CUDAFE_FLAG, reproducible]).encode()).hexdigest()


def _installer(settings: dict[str, str], has_ccache: bool) -> str:
    assignments = "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())
    files = {
        name: (assignments if name in ("compile", "miss") else "") + "".join(map(script, parts))
        for name, parts in (_SOURCED | _PROGRAMS).items()
    }
    files |= {name: f"#!/bin/sh\nset +eu\n{files[name]}" for name in _PROGRAMS}
    install = assignments + script("names.sh") + script("install.sh")
    return "\n".join(
        [
            "set +eu",
            f"[ ! -e {HOME}/compile ] || rm -rf {HOME}/*",
            f"mkdir -p {HOME}/scratch || exit",
            "ccache=$(command -v ccache)",
            f"echo \"sb_ccache_program='{'$ccache' if has_ccache else ''}' sb_any_ccache='$ccache'\" >{HOME}/compile",
            *(f"printf %s {shlex.quote(text)} >>{HOME}/{name} || exit" for name, text in files.items()),
            f"chmod +x {' '.join(f'{HOME}/{name}' for name in _PROGRAMS)}",
            # bash would take twice as long over the names in /usr/bin.
            f"LC_ALL=C PATH=$PATH pin={settings['sb_pin']} cache={'1' if has_ccache else ''} ccache=$ccache "
            f"/bin/sh -c {shlex.quote(install)}",
            "echo '@@ done'",
        ]
    )


def _put_before(mirror: str, folder: str) -> str:
    """Right before its folder, so that the order of PATH decides as it would without us."""
    mirror, folder = shlex.quote(mirror), shlex.quote(folder)
    return (
        f"case :$PATH: in *:{mirror}:*) ;; *:{folder}:*) PATH=:$PATH:; "
        f"PATH=${{PATH%%:{folder}:*}}:{mirror}:{folder}:${{PATH#*:{folder}:}}; "
        "PATH=${PATH#:}; PATH=${PATH%:} ;; esac"
    )


def _prepend(variable: str, flag: str) -> str:
    return f'export {variable}={shlex.quote(flag)}"${{{variable}:+ ${variable}}}"'


def _default(variable: str, value: str) -> str:
    """The entry's or the image's own value stays, even an empty one."""
    return f'[ -n "${{{variable}+set}}" ] || export {variable}={shlex.quote(value)}'
