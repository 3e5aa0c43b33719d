"""What `compare` and `verify` share."""

from typing import TYPE_CHECKING

import click

from orchestrator.artifacts.gate import shortfall
from orchestrator.artifacts.verdicts import Comparison, Likeness
from orchestrator.cli import options
from orchestrator.errors import ExitCode

if TYPE_CHECKING:
    from orchestrator.results.answers import Answer

allow = click.option(
    "--allow",
    "allowed",
    type=click.Choice([Likeness.STAMPS_ONLY.value, Likeness.SAME_KERNELS.value]),
    callback=lambda _context, _option, value: Likeness(value or Likeness.IDENTICAL),
    help="stamps-only: exit 0 also if only timestamps, paths, ids and the like differ. "
    "same-kernels: exit 0 if there are kernels and all are the same, whatever the host code did.",
)


def print_answer(answer: "Answer | Comparison", *, allowed: Likeness, as_json: bool) -> int:
    """Returns the exit code."""
    if as_json:
        options.print_json(answer)
    elif isinstance(answer, Comparison):
        from orchestrator.report.comparison_text import format_comparison

        click.echo(format_comparison(answer))
    else:
        from orchestrator.report.answer_text import format_answer

        click.echo(format_answer(answer))
    if isinstance(answer, Comparison):
        reasons = [why] if (why := shortfall(answer.artifacts, allowed)) else []
        code = ExitCode.FAILED if reasons else ExitCode.OK
    else:
        reasons = [f"{entry}: {why}" for entry, why in answer.shortfalls(allowed).items()]
        code = answer.exit_code(allowed)
    if allowed is Likeness.SAME_KERNELS and not as_json:
        from orchestrator.report.comparison_text import printable

        why = "; ".join(reasons) or "not every entry was compared"
        click.echo(printable(f"{allowed}: yes" if code is ExitCode.OK else f"{allowed}: no ({why})"))
    return code
