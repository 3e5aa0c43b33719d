import json
import os
import time
import uuid

import pytest

from orchestrator.cli import main
from orchestrator.folders import cache_folder, cache_id, in_use, link_or_copy
from orchestrator.matrix.load import load_matrix
from orchestrator.owners import current_owner
from orchestrator.results.record import EntryChange, Status
from orchestrator.results.runs import point_latest, run_ids, save_run
from orchestrator.scratch import delete_tree
from orchestrator.store.blobs import artifact_blobs
from orchestrator.store.eviction import take_stock
from orchestrator.workflows.running import run_matrix
from tests.report.sample_runs import add_entry, new_run
from tests.support.waiting import wait_until

DAY = 86400
EVERYTHING = ("--older-than", "0", "--keep", "1")


@pytest.fixture
def reports(project):
    return project.path / "reports"


@pytest.fixture
def clean(reports, capsys):
    def clean(*args):
        capsys.readouterr()
        assert main(["clean", "--json", "--reports", str(reports), *args]) == 0
        return json.loads(capsys.readouterr().out)

    return clean


@pytest.fixture
def night(reports):
    """Stores a run that is some days old, whose one artifact is a link into the store."""

    def night(days, content=b"same", *, status=Status.PASSED, **fields):
        stored = new_run(reports, -days, started_at=time.time() - days * DAY, **fields)
        (artifact,) = add_entry(stored, "a", artifacts={"lib": content}, status=status).artifacts
        kept = artifact_blobs(reports).path(artifact.sha256)
        if not kept.exists():
            link_or_copy(stored.folder / artifact.file, kept)
        link_or_copy(kept, stored.folder / artifact.file)
        save_run(stored.folder, stored.run)
        point_latest(stored.folder)
        return stored

    return night


def run(project):
    (entry,) = run_matrix(load_matrix(project.path / "matrix.yaml")).run.entries
    assert entry.status is Status.BUILT, entry.reason
    return entry


def ids(*runs):
    return sorted((stored.run.id for stored in runs), reverse=True)


def files(*folders):
    return {path for folder in folders for path in folder.rglob("*") if path.is_file()}


def kinds(done):
    return {each["kind"] for each in done["removed"]}


def test_by_default_only_old_runs_beyond_the_newest_ten_go(night, clean, reports):
    oldest = night(200, b"only here")
    others = [night(days) for days in range(110, 100, -1)]
    before = files(reports)
    would = clean("--dry-run")
    assert files(reports) == before
    assert clean()["removed"] == would["removed"]
    assert [each["name"] for each in would["removed"]] == [oldest.run.id, "1 file"]
    assert run_ids(reports) == ids(*others)
    assert [path.read_bytes() for path in artifact_blobs(reports).files()] == [b"same"]
    history = (reports / "index.html").read_text()
    assert (oldest.run.id in history, others[0].run.id in history) == (False, True)


def test_size_counts_a_shared_artifact_once_and_drops_the_oldest(night, clean, reports):
    runs = [night(5, b"tiny"), night(4, b"x" * 300_000), *(night(days, b"y" * 300_000) for days in (3, 2, 1))]
    done = clean("--keep", "1", "--max-size", "400k")
    assert run_ids(reports) == ids(*runs[2:])
    assert 300_000 < done["size_bytes"] < 320_000
    clean("--keep", "1", "--max-size", "0")
    assert run_ids(reports) == ids(runs[-1])


def test_a_kept_run_keeps_what_it_was_run_against(night, clean, reports):
    night(9, purpose="baseline")
    baseline = night(8, purpose="baseline")
    kept = night(7, against="main", changes=[EntryChange(entry="a", baseline_run=baseline.run.id)])
    clean(*EVERYTHING)
    assert run_ids(reports) == ids(kept, baseline)


def test_a_running_run_keeps_itself_and_what_it_will_be_compared_with(night, clean, reports):
    night(10, b"unheld")
    against, on_the_way, previous = night(9), night(8, purpose="verify"), night(7)
    night(6, status=Status.SKIPPED)
    running, newest = night(5, finished=False, against=against.run.id), night(4)
    with in_use(reports), in_use(running.folder):
        clean(*EVERYTHING)
    assert run_ids(reports) == ids(against, on_the_way, previous, running, newest)
    assert len(list(artifact_blobs(reports).files())) == 2


def test_nothing_that_is_not_ours_goes(night, clean, reports, project, tmp_path):
    outside = night(300)
    outside.folder.rename(tmp_path / "outside")
    outside.folder.symlink_to(tmp_path / "outside")
    night(1)
    theirs = ["README.md", "2020/a", "20200101-000000-000/notes", "20200102-000000-000/run.json", ".store/ab/x"]
    project.write({f"reports/{name}": '{"format": 2}' for name in theirs})
    cache = cache_folder().parent
    for name in ("notes", "probes/a.json", "store/photos/a", "states/my/notes/a", "ccache/a", "scratch/my.notes/a"):
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).touch()
    before = files(reports, tmp_path / "outside", cache)
    done = clean(*EVERYTHING, "--max-size", "0")
    assert done["removed"] == []
    assert "upgrade samebuild" in done["left"][0]["reason"]
    assert files(reports, tmp_path / "outside", cache) == before


@pytest.mark.parametrize(
    "args", [["--older-than", "30"], ["--older-than", "soon"], ["--max-size", "5"], ["--keep", "0"]]
)
def test_a_limit_that_could_be_misread_is_refused(args, reports):
    assert main(["clean", "--reports", str(reports), *args]) == 2


def test_caches_go_by_age_and_the_next_run_gives_the_same_bytes(project, clean):
    entry = {"name": "a", "image": "host", "setup": "true", "build": "cp input out", "artifacts": "out"}
    project.write({"input": "content"})
    project.matrix({"entries": [entry | {"reuse": True}]})
    first = run(project)
    (cache_folder() / "ccache").mkdir(exist_ok=True)
    assert clean()["removed"] == []
    assert run(project).build_reused

    for path in cache_folder().rglob("*"):
        os.utime(path, (time.time() - 90 * DAY,) * 2, follow_symlinks=False)
    before = files(cache_folder())
    would = clean("--dry-run")
    assert files(cache_folder()) == before
    assert clean()["removed"] == would["removed"]
    assert kinds(would) == {"saved state", "sources", "probes", "ccache"}
    assert {path.name for path in files(cache_folder()) if path.parent.name != "templates"} == set()
    again = run(project)
    assert (again.build_reused, again.artifacts) == (False, first.artifacts)


def test_a_real_run_is_left_alone_and_what_it_leaves_when_killed_goes(project, clean, reports):
    project.matrix({"entries": [{"name": "a", "image": "host", "setup": "true", "build": "echo begun; sleep 600"}]})
    process = project.start("run")
    wait_until(lambda: any(b"begun" in log.read_bytes() for log in reports.glob("2*/entries/a/build.log")))
    wait_until(lambda: any(each.label and each.name.startswith("state") for each in take_stock()))
    done = clean(*EVERYTHING, "--max-size", "0")
    assert done["removed"] == []
    assert "a run is using this cache folder" in [each["reason"] for each in done["left"]]
    process.kill()
    process.wait()
    assert kinds(clean()) == {"leftover"}
    assert list((cache_folder() / "scratch").iterdir()) == []


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_on_a_shared_daemon_each_cache_folder_removes_only_its_own(engine, request, project, clean, monkeypatch):
    daemon = request.getfixturevalue(engine)
    api = daemon.client.api
    project.write({"image/Dockerfile": f"FROM {daemon.tiny_image}\nLABEL test={uuid.uuid4().hex}\n"})
    project.matrix({"entries": [{"name": "a", "image": {"dockerfile": "image/Dockerfile"}, "build": "echo >out"}]})

    def held():
        images = api.images(filters={"label": f"samebuild.cache={cache_id()}"})
        volumes = [volume for volume in api.volumes()["Volumes"] or () if cache_id() in volume["Name"]]
        return len(images), len(volumes)

    mine, theirs = cache_folder().parent, cache_folder().parent.with_name("theirs")
    image = run(project).inputs.image_id
    monkeypatch.setenv("SAMEBUILD_CACHE_DIR", str(theirs))
    assert run(project).inputs.image_id == image

    monkeypatch.setenv("SAMEBUILD_CACHE_DIR", str(mine))
    assert clean()["removed"] == []
    delete_tree(cache_folder() / "store")
    assert kinds(clean("--dry-run", *EVERYTHING, "--only", "caches")) == {"probes", "ccache"}
    assert (clean()["removed"], held()) == ([], (1, 1))  # the process that saved it is still alive
    monkeypatch.setattr("orchestrator.engines.docker_resources.is_gone", lambda owner: owner == current_owner())
    assert (kinds(clean()), held()) == ({"leftover"}, (0, 1))
    assert "image" in kinds(clean(*EVERYTHING))
    assert held() == (0, 0)

    monkeypatch.setenv("SAMEBUILD_CACHE_DIR", str(theirs))
    assert held() == (1, 1)
    assert any("samebuild-image:" in tag for tag in api.inspect_image(image)["RepoTags"])
    assert kinds(clean(*EVERYTHING)) >= {"saved state", "ccache", "image"}
    assert held() == (0, 0)
    assert image not in [each["Id"] for each in api.images(all=True)]
    assert api.inspect_image(daemon.tiny_image)
