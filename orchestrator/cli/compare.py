from pathlib import Path

import click

from orchestrator.artifacts.verdicts import Likeness
from orchestrator.cli import answers, options


def _valid(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if patterns:
        from orchestrator.artifacts.check_rules import valid_patterns

        try:
            valid_patterns(patterns)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
    return patterns


@click.command("compare")
@click.argument("old", metavar="A")
@click.argument("new", metavar="B")
@options.matrix
@options.reports
@click.option("--entry", "entries", multiple=True, metavar="GLOB", help="Of two runs, only these entries. Repeatable.")
@click.option(
    "--kernel",
    "kernels",
    multiple=True,
    metavar="GLOB",
    callback=lambda _context, _option, globs: _valid(globs),
    help="Show how these kernels' instructions differ, through cuobjdump or llvm-objdump if installed. Repeatable.",
)
@answers.allow
@options.as_json
def command(
    old: str,
    new: str,
    matrix_file: Path,
    reports: Path | None,
    entries: tuple[str, ...],
    kernels: tuple[str, ...],
    allowed: Likeness,
    as_json: bool,
) -> int:
    """Say whether A and B are the same, and if not, why.

    Each is a file, a folder, a run (`latest`, `previous`, an id or a path) or RUN:ENTRY.
    """
    from orchestrator.workflows.comparing import Operands

    if kernels and as_json:
        raise click.UsageError("--kernel prints text; leave out --json, which already lists every changed kernel")
    operands = Operands.named(old, new, reports=options.reports_folder(matrix_file, reports), entries=entries)
    answer = operands.compare(allowed)
    code = answers.print_answer(answer, allowed=allowed, as_json=as_json)
    if kernels:
        from orchestrator.report.comparison_text import printable
        from orchestrator.workflows.comparing_kernels import kernel_differences

        compared = [(artifact, operands.files(artifact.entry)) for artifact in answer.artifacts if artifact.kernels]
        for line in kernel_differences(compared, kernels):
            click.echo(printable(line))
    return code
