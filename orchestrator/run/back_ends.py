"""Whether a vendor's entry built for that vendor.

A build that looks for a card finds none in its container, and many then quietly build their CPU back end instead.
"""

from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.devices.vendor import Vendor
from orchestrator.matrix.entry import Entry
from orchestrator.results.record import EntryResult
from orchestrator.results.toolchain import Compiler


def wrong_back_end(entry: Entry, vendor: Vendor, result: EntryResult, run_folder: Path) -> str | None:
    """Why the build is not one for the entry's vendor and arch. None also where that cannot be told."""
    has_signs = bool(vendor.compilers or vendor.runtime_libraries)
    if entry.vendor == "cpu" or not entry.device_code or not (has_signs or entry.arch):
        return None
    from orchestrator.artifacts.targets import read_targets

    targets = read_targets(run_folder / artifact.file for artifact in result.artifacts)
    if targets.archs and entry.arch and targets.runs_on(entry.arch) is False:
        built = ", ".join(sorted(arch for archs in targets.archs.values() for arch in archs))
        return f"its device code is for {built}, which cannot run on {entry.arch}; give the build $MATRIX_ARCH"

    ran = result.toolchain.used if result.toolchain else []
    if (
        not (has_signs and (targets.has_binaries or ran))
        or targets.archs
        or targets.unreadable
        or any(fnmatchcase(name, glob) for name in targets.needed for glob in vendor.runtime_libraries)
        or any(_is_among(compiler, vendor.compilers) for compiler in ran)
    ):
        return None
    seen = (
        "its artifacts hold no device code and need none of its libraries"
        if targets.has_binaries
        else "no binary is among its `artifacts`"
    )
    compilers = f"{' or '.join(vendor.compilers[:2])} never ran, and " if vendor.compilers else ""
    return (
        f"nothing was built for {entry.vendor}: {compilers}{seen}. A build that looks for a card sees none, so select"
        " the back end by an option, or show it one with `gpu: {phases: [build, test]}`. If no device code is meant,"
        f" set `device_code: false`. {vendor.backend_advice}"
    ).strip()


def _is_among(compiler: Compiler, globs: tuple[str, ...]) -> bool:
    paths = [compiler.name, compiler.path, *compiler.via]
    names = [*paths, *(path.rpartition("/")[2] for path in paths), compiler.family or ""]
    return any(fnmatchcase(name, glob) for name in names for glob in globs)
