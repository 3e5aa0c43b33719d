"""Make an entry's compilers repeatable, cached and observed, with no change to its build.

The work is done by the scripts in `sh/`, which this module installs in the container.
"""

import hashlib
import os
import re
import shlex
from dataclasses import dataclass, field

from orchestrator.devices.vendor import Vendor
from orchestrator.engines.seam import CCACHE_PATH
from orchestrator.errors import EngineError, UsageError
from orchestrator.matrix.entry import Entry
from orchestrator.results.toolchain import Toolchain
from orchestrator.toolchains.fingerprint import NVCC
from orchestrator.toolchains.fitness import in_range
from orchestrator.toolchains.workspace import HOME, Workspace, script, script_names
from orchestrator.values import parse_size

SIZE_VARIABLE = "SAMEBUILD_CCACHE_SIZE"
_DEFAULT_SIZE = "5g"
_DEPEND_MODE = ">= 3.7"
# Where no shell expands them, as under sccache, these are harmless definitions.
_NVCC_FLAG = f"-Xcompiler=-D__samebuild=`{HOME}/nvcc-host`"
_CUDAFE_FLAG = f"-D__samebuild=`{HOME}/nvcc-seed`"
_NVCC_HOOKS = ("nvcc-host", "nvcc-seed", "nvcc-fatbin")
_LAUNCHERS = [f"CMAKE_{language}_COMPILER_LAUNCHER" for language in ("C", "CXX", "CUDA", "HIP")]
# A new header can hide an old one of the same name, which no list of dependencies shows.
_LIST_HEADERS = (
    f"find . /matrix -name .git -prune -o -path {HOME} -prune -o \\( -name '*.h' -o -name '*.h[hpx+]*' "
    f"-o -name '*.cuh' -o -name '*.in[cl]' -o -name '*.[it][pc][pc]' \\) -print | LC_ALL=C sort | cksum"
)


@dataclass(frozen=True)
class Assistance:
    prelude: str = ""
    """Shell text to run before each phase after `setup`. It needs only the container's files."""
    additions: list[str] = field(default_factory=list)
    """What is added that can change the bytes, for the record."""


def signature(entry: Entry, vendor: Vendor) -> str:
    """A digest of all that we add to a build, for its key. Our comments and this host are no part of it."""
    ours = [script(name) for name in script_names() if name != "probe.sh"]
    assisted = [ours, _NVCC_FLAG, _CUDAFE_FLAG, _LAUNCHERS] if entry.reproducible or entry.ccache else []
    added = [entry.reproducible, entry.ccache, vendor.arch_variables(entry.arch), assisted]
    return hashlib.sha256(repr(added).encode()).hexdigest()


def prepare(
    workspace: Workspace,
    toolchain: Toolchain,
    entry: Entry,
    *,
    ccache: bool,
    image_key: str = "",
    vendor: Vendor | None = None,
) -> Assistance:
    """Install the stubs, in one container call.

    With `ccache=False` nothing is taken from any ccache, yet the build sees the same paths and gives the same bytes.
    Objects are shared only under one `image_key`, since a header that one image lacks is in no list of dependencies.
    """
    prelude = [_default(*pair) for pair in (vendor.arch_variables(entry.arch) if vendor else {}).items()]
    prelude += [] if ccache else ["export CCACHE_DISABLE=1"]
    has_ccache = entry.ccache and in_range(toolchain.tools.get("ccache", "0"), _DEPEND_MODE)
    if not (entry.reproducible or has_ccache):
        return Assistance("\n".join(prelude))
    pin_nvcc = entry.reproducible and any(compiler.family == NVCC for compiler in toolchain.compilers)
    settings = {
        "sb_pin": "1" if entry.reproducible else "",
        "sb_nvcc_flag": _NVCC_FLAG if pin_nvcc else "",
        "sb_cudafe_flag": _CUDAFE_FLAG,
        "sb_ccache": CCACHE_PATH if has_ccache and ccache else "",
        "sb_ccache_size": f"{max(_size_bytes() >> 10, 1)}Ki",
        "sb_toolchain": _digest(toolchain, image_key),
    }
    captured = workspace.capture(_installer(settings, has_ccache))
    if "@@ done" not in captured.text:
        raise EngineError(f"could not write to {HOME}: {captured.text.strip()[-500:]}")

    for mirror, folder in re.findall(r"^@@ mirror ([^:\n]*):(.*)$", captured.text, re.MULTILINE):
        prelude.append(_put_before(mirror, folder))
    prelude += [_default(name, f"{HOME}/launcher") for name in _LAUNCHERS]
    if pin_nvcc:
        prelude += [_prepend("NVCC_PREPEND_FLAGS", _NVCC_FLAG), _prepend("CUDAFE_FLAGS", _CUDAFE_FLAG)]
    if has_ccache and ccache:
        # A ccache that the build reaches past the stubs would use its own, incomplete key.
        prelude.append(f'export CCACHE_DIR={CCACHE_PATH} CCACHE_DISABLE="${{CCACHE_DISABLE:-samebuild}}"')
    return Assistance("\n".join(prelude), _additions(entry, pin_nvcc))


def _additions(entry: Entry, pin_nvcc: bool) -> list[str]:
    always = [
        "gcc, clang: -frandom-seed with LTO or coverage; -ffile-prefix-map in a random temporary folder",
        "ar, ranlib: D where it is not the default",
    ]
    nvcc = ["nvcc: temporary names without the process id; --frandom-seed for each object, where it has the option"]
    return [*(nvcc if pin_nvcc else []), *(always if entry.reproducible else [])]


def _size_bytes() -> int:
    try:
        return parse_size(os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE)
    except ValueError as error:
        raise UsageError(f"{SIZE_VARIABLE}: {error}") from None


def _digest(toolchain: Toolchain, image_key: str) -> str:
    """Of all but this entry's ways to name the compilers, so that entries with one image share their objects."""
    programs = sorted({compiler.sha256 or compiler.path for compiler in toolchain.compilers})
    ours = [script(name) for name in ("folders.sh", "compile.sh", "cache.sh", "miss.sh", "rules.awk")]
    ours += [script(f"{hook}.sh") for hook in _NVCC_HOOKS]
    return hashlib.sha256(repr([image_key, programs, toolchain.tools.get("linker"), ours]).encode()).hexdigest()


def _installer(settings: dict[str, str], has_ccache: bool) -> str:
    assignments = "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())
    log = script("log.sh")
    shared = log + script("folders.sh")
    sourced = {
        "compile": assignments + shared + script("compile.sh"),
        "assemble": log + script("assemble.sh"),
        "archive": script("archive.sh"),
        "launch": script("launch.sh"),
        "calls": "",
    }
    programs = {"launcher": f"sb_real=\n. {HOME}/launch\n"}
    if settings["sb_nvcc_flag"]:
        programs |= {hook: shared + script(f"{hook}.sh") for hook in _NVCC_HOOKS}
    if settings["sb_ccache"]:
        sourced |= {"cache": script("cache.sh"), "rules.awk": script("rules.awk"), "uncacheable": "__TIME__\n"}
        programs["miss"] = script("miss.sh")
    files = sourced | {name: f"#!/bin/sh\nset +eu\n{text}" for name, text in programs.items()}
    return "\n".join(
        [
            "set +eu",
            f"[ ! -e {HOME}/compile ] || rm -rf {HOME}/*",
            f"mkdir -p {HOME}/scratch || exit",
            "ccache=$(command -v ccache)",
            f"echo \"sb_ccache_program='$ccache'\" >{HOME}/compile",
            *(f"printf %s {shlex.quote(text)} >>{HOME}/{name} || exit" for name, text in files.items()),
            f"chmod +x {' '.join(f'{HOME}/{name}' for name in programs)}",
            f"{{ {_LIST_HEADERS}; }} >{HOME}/headers 2>/dev/null" if settings["sb_ccache"] else "",
            # bash would take twice as long over the names in /usr/bin.
            f"LC_ALL=C PATH=$PATH pin={settings['sb_pin']} cache={'1' if has_ccache else ''} ccache=$ccache "
            f"/bin/sh -c {shlex.quote(script('install.sh'))}",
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
