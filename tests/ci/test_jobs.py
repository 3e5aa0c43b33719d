import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.cli import main
from orchestrator.matrix.entry import Entry
from orchestrator.matrix.load import Matrix, load_matrix
from orchestrator.workflows.ci.jobs import Service, github_matrix, gitlab_jobs, split

ENTRIES = [
    {"name": "c"},
    {"name": "n-${{ arch }}", "vendor": "nvidia", "arch": ["sm_80", "sm_86", "sm_90"]},
    {"name": "h", "vendor": "hygon"},
]


@pytest.fixture
def plan(project, capsys):
    def plan(*args, entries=ENTRIES, **top):
        project.matrix({"defaults": {"image": "host", "build": "true"}, "entries": entries, **top})
        exit_code = main(["plan", "--matrix", str(project.path / "matrix.yaml"), *args])
        out, err = capsys.readouterr()
        assert bool(out) == (exit_code == 0)
        return out or err

    return plan


def test_each_vendor_has_its_runner_and_the_first_match_in_the_matrix_overrides_it(plan):
    runners = {"sm_90": "h100", "nvidia": ["self-hosted", "gpu"]}
    jobs = json.loads(plan("--format", "github", "--shards", "1", runners=runners))["include"]
    assert [(job["runner"], job["entries"]) for job in jobs] == [
        (["ubuntu-latest"], "c"),
        (["self-hosted", "gpu"], "n-sm_80\nn-sm_86"),
        (["h100"], "n-sm_90"),
        (["self-hosted", "hygon"], "h"),
    ]
    jobs = yaml.safe_load(plan("--format", "gitlab", "c", "sm_90", "h", runners=runners))
    assert [job.get("tags") for job in jobs.values()] == [None, ["h100"], ["hygon"]]


def test_more_jobs_than_github_starts_are_refused_with_a_number_of_shards_that_fits(plan):
    entries = [{"name": "e${{ n }}", "axes": {"n": list(range(256))}}]
    assert len(json.loads(plan("--format", "github", entries=entries))["include"]) == 256
    entries.append({"name": "h", "vendor": "hygon"})
    assert "257 jobs, and GitHub starts at most 256; give --shards 128" in plan("--format", "github", entries=entries)
    assert len(json.loads(plan("--format", "github", "--shards", "128", entries=entries))["include"]) == 129


def test_mistakes_are_named(plan):
    assert "matrix.yaml:" in (said := plan(runners={"nvidai": "gpu"}))
    assert "'nvidai' matches no entry" in said
    assert "GitHub needs one" in plan("--format", "github", runners={"hygon": []})
    assert "--shards needs --format" in plan("--shards", "2")
    assert "prints YAML" in plan("--format", "gitlab", "--json")


AWKWARD = st.sampled_from(["all", "cpu", "=a", "a", "-j", "*", "no", "1:30", ":a", " a ", "$HOME", "a\x85b", "😀"])
NAME = AWKWARD | st.text(st.characters(min_codepoint=32, codec="utf-8"), min_size=1, max_size=200)


@given(names=st.lists(NAME, min_size=1, max_size=12, unique=True), shards=st.none() | st.integers(1, 5))
def test_the_jobs_of_both_services_select_every_entry_exactly_once(names, shards):
    entry = Entry(image="host")
    entries = tuple(entry.model_copy(update={"name": name}) for name in names)
    matrix = Matrix(Path("matrix.yaml"), Path(), entries, {})
    line = github_matrix(matrix, entries, shards=shards)
    assert line.isascii()
    assert "\n" not in line
    github = [job["entries"] for job in json.loads(line)["include"]]
    gitlab = yaml.load(gitlab_jobs(matrix, entries, shards=shards), yaml.CSafeLoader)
    variables = [job["variables"]["SAMEBUILD_ENTRIES"] for job in gitlab.values()]
    assert variables == [{"value": lines, "expand": False} for lines in github]
    assert max(map(len, gitlab)) <= 255
    selected = [[each.name for each in matrix.select(lines.split("\n"))] for lines in github]
    assert [name for job in selected for name in job] == names
    assert len(selected) == min(shards or len(names), len(names))
    assert max(map(len, selected)) - min(map(len, selected)) <= 1


def test_a_builder_takes_all_the_work_that_needs_no_card(project):
    entries = [
        {"name": "tested", "gpu": 1, "test": "true"},
        {"name": "untested"},
        {"name": "builds-on-a-card", "gpu": {"phases": ["build", "test"]}, "test": "true"},
    ]
    defaults = {"image": "host", "vendor": "nvidia", "build": "true"}
    project.matrix({"defaults": defaults, "builders": {"nvidia": "cores"}, "entries": entries})
    matrix = load_matrix(project.path / "matrix.yaml")

    jobs = split(matrix, matrix.entries, Service.GITLAB, shards=1)

    assert [(job.builder, job.runner) for job in jobs] == [
        (("cores",), ("nvidia",)),
        (None, ("cores",)),
        (None, ("nvidia",)),
    ]
