"""Whatever a step can see is in its key, and nothing else is."""

from dataclasses import fields, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.devices.vendor import make_vendor
from orchestrator.matrix.entry import Entry
from orchestrator.plan import keys
from orchestrator.plan.planning import plan_entry
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.plan.step import Description
from orchestrator.sources.snapshot import take_snapshot

BASE = {"name": "e", "image": "debian", "setup": "s", "build": "b", "install": "i", "test": "t"}
KEYED = {
    "vendor": "nvidia",
    "arch": "sm_90",
    "platform": "linux/arm64",
    "gpu": {"phases": "build"},
    "setup": "other",
    "build": "other",
    "install": "other",
    "load": "other",
    "artifacts": "out",
    "compilers": "clang",
    "inputs": {"build": "!README"},
    "env": {"A": "1"},
    "secrets": "TOKEN",
    "activate": "env.sh",
    "shell": "sh",
    "entrypoint": "nice",
    "user": "1000",
    "network": "true",
    "volumes": ".:/data",
    "ulimits": {"memlock": -1},
    "cap_add": "SYS_PTRACE",
    "security_options": "seccomp=unconfined",
    "ipc": "host",
    "reproducible": False,
    "ccache": False,
}
KEYED_ONCE_RESOLVED = {"image", "sources"}
"""By the image's id and the sources' files. `tests/run/test_reuse.py` changes each."""
HARMLESS = {
    "labels": {"name": "other", "tags": "t", "axes": {"a": "1"}, "paths": "src"},
    "limits": {"timeout": "1m", "cpus": 1, "memory": "1g", "shm_size": "1g"},
    "how the store is used": {"setup_max_age": "1h", "reuse": True},
    "tests, which always run": {"test": "other", "junit": False},
    "judging": {
        "checks": {"artifact": "out", "needs": "libc.so.6"},
        "device_code": False,
        "optional": True,
        "known_failure": {"reason": "r", "log": "l"},
    },
}
HARMLESS_VALUES = {key: value for group in HARMLESS.values() for key, value in group.items()}


@pytest.fixture
def plan(project):
    project.write({"README": "text", "docs/a.md": "a", "src/a.c": "c", "requirements.txt": "r"})
    project.commit()

    def plan(**changes):
        entry, source = Entry.model_validate(BASE | changes), take_snapshot(project.path, git_metadata=True)
        vendor, matrix_file = make_vendor(entry.vendor), project.path / "matrix.yaml"
        return plan_entry(
            ResolvedEntry(entry=entry, vendor=vendor, image=entry.image, source=source, matrix_file=matrix_file)
        )

    return plan


def keys_of(plan):
    return [keys.step_key(keys.described(step.description), step.sources.files, None) for step in plan.building]


def test_every_field_of_an_entry_is_keyed_or_harmless(plan):
    assert sorted([*KEYED, *KEYED_ONCE_RESOLVED, *HARMLESS_VALUES]) == sorted(Entry.model_fields)
    base = plan()
    for field, value in KEYED.items():
        assert keys_of(plan(**{field: value})) != keys_of(base), field
    # A harmless field never reaches a building step's description, so the step cannot depend on it.
    for field, value in HARMLESS_VALUES.items():
        changed = plan(**{field: value})
        assert [step.description for step in changed.building] == [step.description for step in base.building], field
        assert keys_of(changed) == keys_of(base), field


def test_every_field_of_a_description_is_keyed(plan):
    description = plan().building[1].description
    other = plan(**KEYED | {"build": "echo $MATRIX_ENTRY"}).building
    other = replace(other[1].description, name="other", artifacts=("a",), pins=replace(description.pins, umask="077"))
    other = replace(other, durations={"test": 1.0})
    for field in fields(Description):
        changed = replace(description, **{field.name: getattr(other, field.name)})
        assert keys.described(changed) != keys.described(description), field.name


def test_a_credential_keys_nothing_but_its_url_does(plan):
    def with_index(url):
        return keys_of(plan(env={"PIP_INDEX_URL": url}, setup=f"pip install -i {url} x"))

    first = with_index("https://me:first-password@example.invalid/simple")
    assert with_index("https://me:other-password@example.invalid/simple") == first
    assert with_index("https://me:first-password@example.invalid/other") != first
    assert with_index("ssh://a@example.invalid") != with_index("ssh://b@example.invalid")


def test_phases_share_a_step_only_if_they_may_see_the_same(plan):
    def shape(**changes):
        made = plan(**changes)
        return [[script.name for script in step.description.scripts] for step in made.steps]

    assert shape(load="l") == [["setup"], ["build"], ["install", "load"], ["test"]]
    assert shape(load="l", network=["load"]) == [["setup"], ["build"], ["install"], ["load"], ["test"]]
    suites = {"a": "t", "b": "t", "c": {"run": "t", "gpu": 2}, "d": {"run": "t", "shards": 2}}
    assert shape(test=suites)[3:] == [["test:a", "test:b"], ["test:c"], ["test:d"], ["test:d"]]


@pytest.mark.parametrize(
    ("globs", "given_files"),
    [
        (["requirements*.txt"], "requirements.txt .git"),
        (["**", "!docs"], "README src/a.c requirements.txt .git"),
        (["!docs", "!.git"], "README src/a.c requirements.txt"),
        (["**", "!**/*.*", "docs/"], "README docs/a.md"),
        ([], ".git"),
    ],
)
def test_the_last_glob_that_matches_decides(plan, globs, given_files):
    files = plan(inputs={"build": globs}).building[1].sources.files
    names = {path[5:].partition("/")[0] if ".git/" in path else path[5:] for path in files if files[path] != "d:"}
    assert names == set(given_files.split())


FILES = st.dictionaries(
    st.sampled_from(["/src/a", "/src/b", "/src/.git/HEAD"]),
    st.sampled_from(["1" * 64, "2" * 64, "x:" + "1" * 64, "l:a"]),
)


@given(FILES, FILES, st.none() | st.sets(st.sampled_from(["/src/a", "/src/b", "/src/.git/HEAD"])))
def test_keys_are_equal_only_if_nothing_but_unopened_content_differs(old, new, opened):
    changed = {path for path in old | new if old.get(path) != new.get(path)}
    only_content = all({old.get(path), new.get(path)} == {"1" * 64, "2" * 64} for path in changed)
    unseen = opened is not None and "/src/.git/HEAD" not in opened and not changed & opened
    assert (keys.step_key({}, old, opened) == keys.step_key({}, new, opened)) == (
        not changed or (only_content and unseen)
    )
