from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from orchestrator.cli import options
from orchestrator.errors import ExitCode, UsageError

if TYPE_CHECKING:
    from orchestrator.matrix.load import Matrix
    from orchestrator.workflows.doctor import Finding


@click.command("doctor")
@options.selectors
@options.matrix
@click.option(
    "--probe", is_flag=True, help="Lease a card and try it in each entry's image, which is pulled if need be."
)
@options.devices
@options.as_json
def command(selectors: tuple[str, ...], matrix_file: Path, probe: bool, devices: tuple[str, ...], as_json: bool) -> int:
    """Say what this host lacks. Exits 3 if a selected entry that is not optional could not run in full."""
    from orchestrator.matrix.load import load_matrix
    from orchestrator.workflows.doctor import examine

    if probe:
        return _probe(load_matrix(matrix_file), selectors, devices, as_json=as_json)
    if devices:
        raise UsageError("--device picks the card for --probe")
    named = click.get_current_context().get_parameter_source("matrix_file") is not ParameterSource.DEFAULT
    matrix = load_matrix(matrix_file) if named or selectors or matrix_file.exists() else None
    findings = list(examine(matrix, matrix.select(selectors) if matrix else []))
    if as_json:
        options.print_json(findings)
    else:
        _print_findings(findings, "LACKING")
    return ExitCode.INCOMPLETE if any(finding.needed and not finding.ok for finding in findings) else ExitCode.OK


def _probe(matrix: "Matrix", selectors: tuple[str, ...], devices: tuple[str, ...], *, as_json: bool) -> int:
    from orchestrator.cli.sessions import open_session
    from orchestrator.workflows.probing import probe

    probes = probe(matrix, matrix.select(selectors), open_session(jobs=None, verbose=False), devices=devices)
    if as_json:
        options.print_json(probes)
    for each in () if as_json else probes:
        click.echo(f"What the tools say for {each.entry}, to paste into a bug report:\n```text\n{each.transcript}\n```")
        _print_findings(each.findings, "FAILED")
        click.echo(f"{each.entry} can use its card." if each.ok else each.advice or "")
    return ExitCode.OK if all(each.ok for each in probes) else ExitCode.INCOMPLETE


def _print_findings(findings: list["Finding"], lacking: str) -> None:
    from orchestrator.report.columns import table

    rows = [[each.subject, "ok" if each.ok else lacking if each.needed else "absent", each.detail] for each in findings]
    click.echo(table(["what", "state", "detail"], rows))
