"""`samebuild compare --kernel`: how the instructions of some changed kernels differ."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator.artifacts.check_rules import matcher
from orchestrator.artifacts.demangle import demangle, short_names
from orchestrator.artifacts.disassembly import Definition, definitions, listing
from orchestrator.artifacts.formats.reading import FormatError
from orchestrator.artifacts.pairing import former_names
from orchestrator.artifacts.verdicts import ArtifactComparison, Aspect, KernelChange
from orchestrator.report.kernel_table import arch_order

SHOWN_KERNELS = 20

Files = tuple[Mapping[str, Path], Mapping[str, Path]]
"""The old and the new side's, by the paths of the artifacts."""


def kernel_differences(compared: Sequence[tuple[ArtifactComparison, Files]], globs: Sequence[str]) -> Iterator[str]:
    """A unified diff for each changed kernel that matches, on each arch. A copy in another file is left out."""
    matchers = [matcher(demangle(glob.encode())) for glob in globs]
    chosen: dict[object, tuple[KernelChange, str, Files]] = {}
    for artifact, files in compared:
        for change in artifact.kernels:
            spellings = (change.name, *short_names(change.name))
            if change.kind != "variable" and any(matches(name) for matches in matchers for name in spellings):
                chosen.setdefault((change.name, change.arch, change.old, change.new), (change, artifact.path, files))
    ordered = sorted(chosen.values(), key=lambda each: (each[0].name, arch_order(each[0].arch)))
    for change, path, files in ordered[:SHOWN_KERNELS]:
        place = "/".join(filter(None, (path, change.member)))
        yield from ("", f"{change.name} on {change.arch} in {place}: {', '.join(change.what)}")
        if Aspect.INSTRUCTIONS in change.what:
            yield from _difference(change, path, files)
    if len(ordered) > SHOWN_KERNELS:
        yield from ("", f"and {len(ordered) - SHOWN_KERNELS} more; a narrower --kernel shows them")
    if not ordered:
        yield from ("", f"no changed kernel matches {', '.join(globs)}")


def _difference(change: KernelChange, path: str, files: Files) -> Iterator[str]:
    former = former_names(files[0].keys(), files[1].keys()).get(path, path)
    try:
        old, new = (
            definitions(file, change.member, change.arch, change.name) if (file := _file(side, name)) else []
            for side, name in zip(files, (former, path), strict=True)
        )
    except FormatError as error:
        yield f"  one side {error}"
        return
    before, after = _unmatched(old, new), _unmatched(new, old)
    if not (before and after):
        yield "  its instructions could not be found again"
        return
    listings = listing(before), listing(after)
    obstacle = listings[0].obstacle or listings[1].obstacle
    if listings[0].lines == listings[1].lines:
        obstacle = obstacle or "the instructions read the same, and differ in scheduling or in what they refer to"
    if obstacle:
        yield f"  as bytes, since {obstacle}"
        listings = listing(before, as_bytes=True), listing(after, as_bytes=True)
    yield from difflib.unified_diff(listings[0].lines, listings[1].lines, "old", "new", lineterm="")


def _file(files: Mapping[str, Path], path: str) -> Path | None:
    return next(iter(files.values())) if len(files) == 1 else files.get(path)


def _unmatched(side: list[Definition], other: list[Definition]) -> Definition | None:
    """Of several kernels of one name, one that the other side lacks."""
    bodies = {each.piece.body for each in other}
    return next((each for each in side if each.piece.body not in bodies), side[0] if side else None)
