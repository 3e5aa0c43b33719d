"""What must hold after any fault. The soak checks the same."""

import os
from contextlib import suppress
from pathlib import Path

from orchestrator.folders import cache_folder, cache_id, held_alone
from orchestrator.results.runs import RUN_FILE, load_run, run_ids
from orchestrator.store.eviction import take_stock
from tests.support.waiting import wait_until


def command_lines():
    lines = {}
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            lines[int(file.parent.name)] = os.fsdecode(file.read_bytes()).replace("\0", " ")
    return lines


def hang():
    """A command that never ends, and whose process can be told from those of other tests."""
    return f"sleep 9{int(cache_id(), 16) % 10**8:08}"


def processes():
    """Those of this cache folder's phases and sandboxes."""
    return [line for line in command_lines().values() if line.startswith(hang()) or f"{cache_folder()}/scratch" in line]


def containers(daemon):
    return daemon.client.api.containers(all=True, filters={"label": f"samebuild.cache={cache_id()}"})


def leftovers(reports, daemon=None):
    """Everything that should not be there while no run is at work, in words."""
    cache = cache_folder()
    stock = take_stock()
    known = {each.label.image for each in stock if each.label}
    found = [f"process {line}" for line in processes()]
    found += [f"item without a label {each.name}" for each in stock if not each.label]
    found += [f"item of an ended run {each.name}" for each in stock if each.label and each.label.only_for]
    temporary = [*cache.glob("scratch/*"), *cache.glob("store/*/contents/partial/*"), *reports.glob(".store/partial/*")]
    found += [f"temporary {path}" for path in temporary]
    found += [f"lock on {each.name}" for each in stock if each.in_use]
    for folder in filter(Path.is_dir, (cache, reports, *reports.glob("[0-9]*"))):
        with held_alone(folder) as alone:
            found += [f"lock on {folder}"] * (not alone)
    if daemon:
        found += [f"container {each['Names']} {each['State']}" for each in containers(daemon)]
        for image in daemon.client.api.images(filters={"label": f"samebuild.cache={cache_id()}"}):
            tags = [tag.rpartition("/")[2] for tag in image["RepoTags"] or ["<none>"]]
            found += [f"image {tag}" for tag in tags if tag not in known]
    return found


def readable_runs(reports):
    """Raises if a record is damaged, or names a file that is not there."""
    runs = [load_run(reports / name) for name in run_ids(reports) if (reports / name / RUN_FILE).exists()]
    for stored in runs:
        for entry in stored.run.entries:
            stored.cases(entry)
            files = [phase.log for phase in entry.phases if phase.ok] + [each.file for each in entry.artifacts]
            for file in filter(None, files):
                stored.path(file).stat()
    return runs


def assert_tidy(project, daemon=None):
    assert leftovers(project.path / "reports", daemon) == []
    assert readable_runs(project.path / "reports")


def verdicts(record):
    return {entry["name"]: entry["status"] for entry in record["entries"]}


def assert_ends(outcome, expected):
    """`expected` gives each entry's status, and words that its reason must have."""
    assert verdicts(outcome.record) == {name: status for name, (status, _) in expected.items()}, outcome
    for name, (_, words) in expected.items():
        assert words in (outcome.entries[name]["reason"] or ""), outcome


def await_logs(project, process, word, count=1):
    """Until so many logs of the latest run hold a word."""

    def enough():
        assert process.poll() is None, f"it ended early: {process.communicate()}"
        return sum(word in log.read_text() for log in project.path.glob("reports/latest/entries/*/*.log")) >= count

    wait_until(enough, timeout_seconds=120, what=f"{count} logs with {word!r}")
