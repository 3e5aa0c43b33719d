"""`samebuild inspect`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from orchestrator.artifacts.inspection import Binary, Inspection, Kernel, inspect_file
from orchestrator.cli import options
from orchestrator.errors import ExitCode
from orchestrator.report.comparison_text import printable

_SHOWN = 20


@click.command("inspect")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--all", "show_all", is_flag=True, help=f"List every name, not the first {_SHOWN} of each kind.")
@options.as_json
def command(file: Path, show_all: bool, as_json: bool) -> int:
    """List an artifact's needed libraries and versions, exports, archs, and kernels with their resources.

    Archives and wheels are looked into."""
    inspection = inspect_file(file)
    if as_json:
        options.print_json(inspection)
    else:
        click.echo("\n".join(map(printable, _lines(inspection, None if show_all else _SHOWN))))
    return ExitCode.OK


def _lines(inspection: Inspection, limit: int | None) -> Iterator[str]:
    yield f"{inspection.path}: {inspection.format}, {inspection.size_bytes} bytes"
    yield f"  md5      {inspection.md5}"
    yield f"  sha256   {inspection.sha256}"
    yield from _names("members", inspection.members, limit)
    for binary in inspection.binaries:
        if binary.member:
            yield from ("", f"{binary.member}: {binary.kind}")
        yield from _binary_lines(binary, limit)


def _binary_lines(binary: Binary, limit: int | None) -> Iterator[str]:
    facts = {
        "machine": binary.machine,
        "soname": binary.soname,
        "needed": ", ".join(binary.needed),
        "runpath": ":".join(binary.runpath),
        "versions": ", ".join(f"{family} {version}" for family, version in binary.needs_versions.items()),
        "stack": "executable" * binary.executable_stack,
        "archs": ", ".join(binary.kernels) or "no device code",
    }
    yield from (f"  {label:<8} {value}" for label, value in facts.items() if value)
    yield from _names("exports", [symbol.name for symbol in binary.exports], limit)
    yield from _names("undefined", [symbol.name for symbol in binary.undefined], limit)
    for arch, kernels in binary.kernels.items():
        yield from _names(f"{arch} kernels", list(map(_kernel_line, kernels)), limit)
        if arch in binary.unread_archs:
            yield f"  {arch} holds IR, whose kernels are not listed"


def _kernel_line(kernel: Kernel) -> str:
    figures = {
        "{} bytes": kernel.size_bytes,
        "{} registers": kernel.registers,
        "{} bytes of stack": kernel.stack_bytes,
        "{} spills": kernel.spills,
        "{} bytes shared": kernel.shared_bytes,
        "at most {} threads": kernel.max_threads,
    }
    return f"{kernel.name}  ({', '.join(words.format(value) for words, value in figures.items() if value is not None)})"


def _names(label: str, names: list[str], limit: int | None) -> Iterator[str]:
    if names:
        yield f"  {label} ({len(names)})"
        # A C++ constructor or destructor is two or three symbols that read the same.
        shown = list(Counter(names).items())[:limit]
        yield from (f"    {name}" + f"  ({count} times)" * (count > 1) for name, count in shown)
        if rest := len(names) - sum(count for _, count in shown):
            yield f"    and {rest} more; --all lists them"
