"""A run's `index.html`."""

from collections.abc import Collection, Mapping

from markupsafe import Markup

from orchestrator.report import steps
from orchestrator.report.comparison_text import shipping_notes
from orchestrator.report.entry_view import baseline_name, changed_by_entry, entry_views, news_tile, worst_first
from orchestrator.report.grid import embed, grid_data
from orchestrator.report.groups import (
    binary_groups,
    cause_groups,
    failure_groups,
    input_groups,
    news_groups,
    problem_groups,
    skip_groups,
)
from orchestrator.report.headline import figures
from orchestrator.report.kernel_data import kernel_data
from orchestrator.report.kernel_table import kernel_rows, kernel_tally
from orchestrator.report.links import Links
from orchestrator.report.rendering import render
from orchestrator.report.tiles import binaries_tile, health_tile
from orchestrator.report.timeline import timeline
from orchestrator.report.wording import run_warning
from orchestrator.results.cases import CaseColumns
from orchestrator.results.record import Run

SHOWN_GROUPS = 40


def run_page(run: Run, cases: Mapping[str, CaseColumns], *, paged_logs: Collection[str], history: str | None) -> str:
    """`cases` holds each entry's by its name. `history` is the name of that page in the folder above."""
    views, links = worst_first(entry_views(run)), Links(paged_logs)
    failures, skips = failure_groups(cases), skip_groups(cases)
    changed = changed_by_entry(views)
    kernels = kernel_rows(changed)
    tally = kernel_tally(kernels) if kernels else ""
    shown_groups = {
        f"{kind}-{number}": group
        for kind, groups in (("failure", failures), ("skip", skips))
        for number, group in enumerate(groups[:SHOWN_GROUPS], 1)
    }
    return render(
        "run",
        run=run,
        history=history,
        links=links,
        steps=steps,
        warning=run_warning(run),
        figures=figures(run),
        baseline=baseline_name(run),
        views=views,
        views_by_name={view.name: view for view in views},
        untested=[view for view in views if not cases[view.name].names],
        health=health_tile(run, views),
        news=news_tile(views),
        binaries=binaries_tile(views, tally),
        news_groups=news_groups(views),
        input_groups=input_groups,
        binary_groups=binary_groups(views),
        shipping_notes=shipping_notes(changed),
        cause_groups=cause_groups,
        kernels=Markup(embed(kernel_data(kernels))) if kernels else "",
        kernel_tally=tally,
        problem_groups=problem_groups(views),
        failures=failures,
        skips=skips,
        shown_groups=SHOWN_GROUPS,
        timeline=timeline(run),
        grid=Markup(embed(grid_data(views, cases, shown_groups, links))),
    )
