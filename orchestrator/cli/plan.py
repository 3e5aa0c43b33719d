from pathlib import Path

import click

from orchestrator.cli import options
from orchestrator.errors import UsageError


@click.command("plan")
@options.selectors
@options.matrix
@click.option(
    "--format",
    "service",
    type=click.Choice(["github", "gitlab"]),
    help="Print the entries as a GitHub Actions matrix, or as the jobs of a GitLab child pipeline.",
)
@click.option(
    "--shards",
    type=click.IntRange(1),
    metavar="N",
    help="With --format: at most N jobs for each kind of runner.  [default: a job for each entry]",
)
@options.as_json
def command(
    selectors: tuple[str, ...], matrix_file: Path, service: str | None, shards: int | None, as_json: bool
) -> None:
    """Show what would run. Nothing is started."""
    from orchestrator.matrix.load import load_matrix
    from orchestrator.report.columns import table

    if shards and not service:
        raise UsageError("--shards needs --format github or --format gitlab")
    if as_json and service == "gitlab":
        raise UsageError("--format gitlab prints YAML; leave out --json")
    matrix = load_matrix(matrix_file)
    entries = matrix.select(selectors)
    if service:
        from orchestrator.workflows.ci.jobs import github_matrix, gitlab_jobs

        export = github_matrix if service == "github" else gitlab_jobs
        click.echo(export(matrix, entries, shards=shards).rstrip("\n").encode())
        return
    if as_json:
        from orchestrator.results.masking import Masker

        shown = [entry.model_dump(mode="json") for entry in entries]
        options.print_json({"entries": Masker(urls=[repr(shown)]).record(shown)})
        return
    rows = [
        [
            entry.name,
            entry.vendor,
            entry.arch or "",
            str(entry.device_count or ""),
            " ".join([*entry.scripts, *(f"test:{name}" if name else "test" for name in entry.test)]),
            " ".join([*entry.tags, *["(optional)"] * entry.optional]),
            entry.image_name,
        ]
        for entry in entries
    ]
    click.echo(table(["entry", "vendor", "arch", "gpu", "phases", "tags", "image"], rows))
    click.echo(f"\n{len(entries):,} of {len(matrix.entries):,} entries selected")
