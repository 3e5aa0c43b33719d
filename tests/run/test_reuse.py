"""A step is redone when something that it can see has changed, and otherwise reused."""

import shutil
import time
import uuid

import pytest

from orchestrator.engines import embedded
from orchestrator.execute import reasons
from orchestrator.folders import cache_folder
from orchestrator.plan import planning
from tests.support.reports import junit

RANDOM = "/proc/sys/kernel/random/uuid"
ENTRY = {
    "build": f"cat input {RANDOM} >out; echo said",
    "artifacts": "out",
    "test": ["[ ! -e tested ]", "touch tested", junit()],
    "reuse": True,
}


@pytest.fixture(params=["embedded", "docker", "podman"])
def any_image(request):
    return "host" if request.param == "embedded" else request.getfixturevalue(request.param).tiny_image


@pytest.fixture(params=["docker", "podman"])
def daemon(request):
    return request.getfixturevalue(request.param)


def steps(stored, name="e"):
    return {step.name: step for step in stored.entry(name).steps}


def reused(stored):
    assert stored.entry("e").status in ("passed", "built"), stored.entry("e").reason
    return " ".join(name for name, step in steps(stored).items() if step.reused)


def out(stored, name="e"):
    return (stored.folder / f"entries/{name}/source/out").read_text().strip()


def test_a_build_is_reused_whole_and_tests_run_on_a_clean_copy(run, any_image, project):
    project.write({"input": "1"})
    first, second = (run({"e": ENTRY}, image=any_image) for _ in range(2))
    assert [stored.entry("e").build_reused for stored in (first, second)] == [False, True]
    assert second.entry("e").status == "passed" and second.entry("e").artifacts == first.entry("e").artifacts
    assert (second.folder / "entries/e/build.log").read_text() == "said\n"

    shutil.rmtree(project.path / "reports")
    third = run({"e": ENTRY}, image=any_image).entry("e")
    assert third.build_reused and third.artifacts == first.entry("e").artifacts
    fresh = run({"e": ENTRY}, image=any_image, read_cache=False).entry("e")
    assert not fresh.build_reused and fresh.artifacts != third.artifacts


def test_an_edit_that_the_build_does_not_open_reruns_only_the_tests_which_see_it(run, any_image, project):
    entry = {**ENTRY, "setup": "true", "install": "true", "test": "cat README tests/a hygon/a >&2", "junit": False}
    project.write({"input": "1", "README": "old", "tests/a": "old", "hygon/a": "old"})
    project.commit()
    run({"e": entry}, image=any_image)
    project.write({"README": "1", "tests/a": "2", "hygon/a": "3"})
    project.commit()
    stored = run({"e": entry | {"test": f"{entry['test']}; echo 4"}}, image=any_image)
    assert reused(stored) == "setup build install"
    assert steps(stored)["build"].why == "it opened none of the 3 changed files"
    assert (stored.folder / "entries/e/test.log").read_text() == "1234\n"


def test_a_change_to_each_input_is_a_miss_that_names_it(run, project, tmp_path, monkeypatch):
    (tools := tmp_path / "tools").mkdir()
    (tools / "tool").write_text("1")
    (extra := tmp_path / "extra").mkdir()
    (extra / "f").write_text("1")
    monkeypatch.setenv("PATH", f"/usr/bin:/bin:{tools}")
    project.write({"input": "1", "other": "1"})
    entry = {**ENTRY, "build": "cat input $MATRIX_SOURCES/x/f >out", "sources": {"x": str(extra)}}
    changes = [
        ("input", lambda: project.write({"input": "2"})),
        ("other", lambda: (project.path / "other").chmod(0o755)),
        ("other", lambda: project.write({"other": ""})),
        ("new (new)", lambda: project.write({"new": ""})),
        ("$MATRIX_SOURCES/x/f", lambda: (extra / "f").write_text("2")),
        ("the host's toolchain", lambda: (tools / "tool").write_text("2")),
        ("`build`", lambda: entry.update(build="cat input >out")),
        ("`env.A`", lambda: entry.update(env={"A": "1"})),
        (reasons.PARENT, lambda: entry.update(setup="echo >/tmp/made")),
    ]
    assert run({"e": entry}).entry("e").rebuilt_because == "the cache holds no earlier build of it"
    for words, change in changes:
        change()
        result = run({"e": entry}).entry("e")
        assert (result.status, result.build_reused, result.rebuilt_because) == ("passed", False, f"{words} changed")


def test_another_image_under_the_same_name_is_a_miss(run, docker):
    name = f"samebuild-test:moved-{uuid.uuid4().hex}"
    for image in (docker.image, docker.tiny_image):
        docker.client.images.get(image).tag(name)
        because = run({"e": {"build": "true"}}, image=name).entry("e").rebuilt_because
    docker.client.images.remove(name)
    assert because == "the image changed"


def test_a_build_that_uses_git_counts_every_file_and_the_commit(run, project):
    entry = {"build": "git describe --always --dirty >out", "artifacts": "out", "reuse": True}
    project.write({"README": "1", ".gitignore": "matrix.yaml\n"})
    project.commit()
    clean = out(run({"e": entry}))
    project.write({"README": "22"})
    assert out(stored := run({"e": entry})) == f"{clean}-dirty"
    assert "`git: false`" in steps(stored)["build"].advice
    project.commit()
    assert run({"e": entry}).entry("e").rebuilt_because == "the commit or its tags changed"


def test_keys_are_the_same_in_another_cache_folder_and_checkout(run, any_image, project, tmp_path, monkeypatch):
    entry = {"setup": "mkdir /tmp/d; cp input /tmp/d", "build": "cp /tmp/d/input out", "install": "cat out"}
    project.write({"input": "1", "README": "1"})
    first = [step.key for step in run({"e": entry}, image=any_image).entry("e").steps]
    monkeypatch.setenv("SAMEBUILD_CACHE_DIR", str(tmp_path / "another"))
    project.path = project.path.rename(tmp_path / "moved")
    project.write({"README": "2"})
    assert [step.key for step in run({"e": entry}, image=any_image).entry("e").steps] == first and all(first)


@pytest.mark.parametrize(
    ("keys", "because"),
    [
        ({"network": True}, "it has a network"),
        ({"volumes": ".:/data"}, "it sees the volume /data"),
        ({"reuse": False}, "it sees the host's own files"),
    ],
)
def test_a_build_that_sees_beyond_its_key_is_shared_but_never_reused(run, project, keys, because):
    project.write({"input": "1"})
    for _ in range(2):
        stored = run(dict.fromkeys("ab", ENTRY | keys))
        made, shared = sorted((steps(stored, name)["build"] for name in "ab"), key=lambda step: step.reused)
        assert (made.reused, made.why, shared.reused) == (False, because, True) and made.advice
    assert not list(cache_folder().glob("store/state-*"))


def test_a_build_gets_its_entrys_name_only_if_that_is_keyed(run, project):
    project.write({"dump.sh": "env >out"})
    entries = {name: {"build": "sh dump.sh", "artifacts": "out"} for name in "ab"}
    assert "MATRIX_ENTRY" not in out(run(entries), "b")
    project.write({"dump.sh": "echo $MATRIX_ENTRY >out"})
    stored = run(entries)
    assert [out(stored, name) for name in "ab"] == ["a", "b"]


def test_setup_runs_again_only_for_what_it_could_see(run, any_image, project):
    setup = "cp conf/$MATRIX_VENDOR /tmp/deps; if [ -s extra ]; then echo x >>/tmp/deps; fi; echo made >generated"
    entry = {"setup": setup, "build": "cat /tmp/deps code generated >out", "artifacts": "out", "reuse": True}

    def after(files):
        project.write(files)
        stored = run({"e": entry}, image=any_image)
        return reused(stored), out(stored).replace("\n", "")

    assert after({"conf/cpu": "a", "code": "1", "extra": "", "generated": "old"}) == ("", "a1made")
    assert after({"code": "2"}) == ("setup", "a2made")
    assert after({"conf/cpu": "b"}) == ("", "b2made")
    assert after({"extra": "filled"}) == ("", "bx2made")
    assert after({"generated": "stale"}) == ("", "bx2made")


def test_inputs_withhold_files_so_that_new_ones_redo_nothing(run, project):
    entry = {
        "inputs": {"setup": "requirements*.txt", "build": ["**", "!docs"]},
        "setup": "echo * >/tmp/seen",
        "build": "{ cat /tmp/seen; echo *; } >out",
        "test": ["cat docs/*", "[ -z $(git status --porcelain --untracked-files=no) ]", junit()],
        "artifacts": "out",
        "reuse": True,
    }
    project.write({"requirements.txt": "r", "code": "1", "docs/a": "a", ".gitignore": "matrix.yaml\n"})
    project.commit()
    assert out(run({"e": entry})) == "requirements.txt\ncode out requirements.txt"
    project.write({"docs/new": "n"})
    assert reused(stored := run({"e": entry})) == "setup build"
    assert (stored.folder / "entries/e/test.log").read_text().startswith("an")
    project.write({"more code": "2"})
    assert reused(run({"e": entry})) == "setup"

    versioned = entry | {
        "inputs": {"build": "!docs"},
        "setup": "git status",
        "build": "git describe --always --dirty >out",
    }
    assert "dirty" not in out(run({"e": versioned}))


def test_an_old_setup_is_redone_and_the_build_only_if_it_made_something_else(run, project, monkeypatch):
    steady, moving = ({**ENTRY, "setup": f"cat {file} >/tmp/deps"} for file in ("input", RANDOM))
    project.write({"input": "1"})
    for entry, later in ((steady, "build"), (moving, "")):
        run({"e": entry})
        assert reused(stored := run({"e": entry})) == "setup build"
        assert steps(stored)["setup"].made_at < stored.run.started_at
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda now=time.time: now() + 21 * 3600)
            assert reused(stored := run({"e": entry})) == later
        assert "21.0 hours old" in steps(stored)["setup"].why


def test_a_token_for_setup_and_a_volume_for_the_tests_stay_in_their_phases(
    run, any_image, project, monkeypatch, tmp_path
):
    entry = {
        **ENTRY,
        "secrets": {"setup": "TOKEN"},
        "volumes": [{"source": str(tmp_path / "models"), "target": "/models", "phases": "test"}],
        "setup": '[ "$TOKEN" ] && [ "$PIP_INDEX_URL" ] && [ ! -e /models/m ]',
        "build": '[ -z "$TOKEN" ] && [ ! -e /models/m ] && echo >out',
        "test": ['[ -z "$TOKEN" ]', "cat /models/m", junit()],
    }
    monkeypatch.setenv("TOKEN", "the-first-token")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:the-first-password@example.invalid/")
    assert reused(run({"e": entry}, image=any_image, build_only=True)) == ""
    (tmp_path / "models").mkdir()
    (tmp_path / "models/m").touch()
    monkeypatch.setenv("TOKEN", "the-second-token")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:the-second-password@example.invalid/")
    assert reused(run({"e": entry}, image=any_image)) == "setup build"


@pytest.mark.parametrize("variable", ["TOKEN", "PIP_INDEX_URL"])
def test_a_state_that_holds_a_secret_is_never_kept(run, image, project, monkeypatch, variable):
    monkeypatch.setenv("TOKEN", "the-first-token")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:the-first-password@example.invalid/")
    project.write({"input": "1"})
    stored = run({"e": ENTRY | {"secrets": {"setup": "TOKEN"}, "setup": f"echo ${variable} >~/.netrc"}}, image=image)
    assert (reused(stored), steps(stored)["setup"].why) == ("", reasons.HOLDS_SECRET)
    assert not list(cache_folder().glob("store/state-*"))


def test_a_state_with_a_secret_inside_an_archive_is_never_kept(run, monkeypatch):
    monkeypatch.setenv("TOKEN", "the-first-token")
    entry = {"secrets": {"build": "TOKEN"}, "reuse": True}
    for text, kept in (("$TOKEN", 0), ("harmless", 1)):
        stored = run({"e": entry | {"build": f"{{ seq 999; echo {text}; }} | gzip >conf.gz"}})
        assert (reused(stored), len(list(cache_folder().glob("store/state-*")))) == ("", kept)


def test_a_build_that_removes_files_of_its_setup_is_reused(run):
    entry = {"setup": "echo >/tmp/made", "build": "rm /tmp/made", "reuse": True}
    assert [reused(run({"e": entry})) for _ in range(2)] == ["", "setup build"]


def test_what_a_setup_did_through_sudo_is_part_of_its_name(run, docker, project):
    sudo = "#include <unistd.h>\nint main(int n, char **v) { setuid(0); execvp(v[2], v + 2); }\n"
    recipe = f"FROM {docker.image}\nCOPY sudo.c /\nRUN cc /sudo.c -o /bin/sudo && chmod 4755 /bin/sudo\nUSER 1000\n"
    project.write({"image/Dockerfile": recipe, "image/sudo.c": sudo})
    entry = {"setup": "sudo -n cp input /root/kept", "build": "sudo -n cat /root/kept >out", "artifacts": "out"}
    for content in "12":
        project.write({"input": content})
        assert out(run({"e": entry}, image={"dockerfile": "image/Dockerfile"})) == content


def test_a_build_outlives_a_failed_install(run, any_image, project):
    project.write({"input": "1"})
    failed = run({"e": ENTRY | {"install": "false"}}, image=any_image).entry("e")
    assert (failed.status, failed.evidence, len(failed.artifacts)) == ("failed", "built", 1)
    assert reused(run({"e": ENTRY | {"install": "true", "load": "true"}}, image=any_image)) == "build"


def test_files_under_an_images_volume_carry_over_and_a_mount_in_it_is_left_alone(run, daemon, project, tmp_path):
    recipe = f"FROM {daemon.tiny_image}\nRUN mkdir /w && echo good >/w/lib && echo >/w/old\nVOLUME /w\n"
    project.write({"image/Dockerfile": recipe, "models/m": "mine"})
    entry = {
        "volumes": [{"source": "models", "target": "/w/models", "writable": True, "phases": ["test"]}],
        "install": "echo broken >/w/lib; rm /w/old",
        "test": "ls /w /w/models; grep good /w/lib",
        "junit": False,
    }
    for was_reused in (False, True):
        stored = run({"e": entry}, image={"dockerfile": "image/Dockerfile"})
        assert (stored.entry("e").status, stored.entry("e").build_reused) == ("failed", was_reused)
        assert (stored.folder / "entries/e/test.log").read_text().split() == ["/w:", "lib", "models", "/w/models:", "m"]


def test_a_users_untagged_image_outlives_what_was_made_from_it(run, daemon, project, monkeypatch):
    api = daemon.client.api
    container = api.create_container(daemon.tiny_image, ["/bin/sh"], labels={"own": uuid.uuid4().hex})
    image = api.inspect_image(api.commit(container)["Id"])["Id"]
    api.remove_container(container)
    monkeypatch.setenv("SAMEBUILD_CACHE_SIZE", "1")
    assert reused(run({"e": {"setup": "echo >/made", "build": "echo >out"}}, image=image)) == ""
    assert not list(cache_folder().glob("store/state-*"))

    project.write({"image/Dockerfile": f"FROM {image}\nRUN echo >/one\nRUN echo >/two\n"})
    built = run({"e": {"build": "true"}}, image={"dockerfile": "image/Dockerfile"}).entry("e").inputs.image_id
    between = api.inspect_image(built)["Parent"]
    assert project.samebuild("clean", "--older-than", "0").returncode == 0
    assert {built, between, image} & {each["Id"] for each in api.images(all=True)} == {image}
    api.remove_image(image, noprune=True)


def test_an_edit_that_the_build_overlooks_is_named_beside_the_verdict(project):
    project.write(
        {"tile.txt": "1", "tile.h": "1", "Makefile": "out: tile.h\n\tcp $< $@\ntile.h: tile.txt\n\tcp $< $@\n"}
    )
    project.matrix({"entries": [{"name": "e", "image": "host", "build": "make", "artifacts": "out"}]})
    project.commit()
    project.write({"tile.txt": "2"})
    (change,) = project.run("--against", "HEAD").record["changes"]
    assert (change["comparison"]["verdict"], change["unopened"]) == ("identical", ["tile.txt"])


@pytest.mark.parametrize(
    "victim", ["label", "facts", "layers", "outputs/build.log", "outputs/source/out", "files/src/out"]
)
def test_a_damaged_state_is_a_miss(run, project, victim):
    project.write({"input": "1"})
    run({"e": ENTRY})
    (path,) = cache_folder().glob(f"store/state-*/{victim}")
    path.chmod(0o644)
    path.write_bytes(path.read_bytes()[:-1])
    assert reused(run({"e": ENTRY})) == ""


def test_the_cap_holds_in_disk_blocks_while_a_run_goes_on(run, image, monkeypatch):
    """Each build is 300 bytes in 1.2 MB of blocks. The states are counted after each entry."""
    monkeypatch.setenv("SAMEBUILD_CACHE_SIZE", "3m")
    build = "for i in $(seq 300); do printf . >$i; done"
    entries = {f"e{n}": {"build": build, "env": {"N": str(n)}, "reuse": True, "cpus": 999} for n in range(5)}
    counts = []
    monkeypatch.setattr(
        "orchestrator.run.durations.remember", lambda *_: counts.append(len(list(cache_folder().glob("store/state-*"))))
    )
    run(entries, image=image)
    assert len(counts) == 5 and max(counts) <= 3
    assert len(list(cache_folder().glob("store/state-*"))) in (1, 2)


@pytest.mark.parametrize("overlays", [True, False])
def test_a_state_holds_only_what_it_added_where_the_kernel_has_overlays(run, project, monkeypatch, overlays):
    if not overlays:
        monkeypatch.setattr(embedded, "_keeps_attributes", lambda _: False)
    monkeypatch.setattr(planning, "_LARGE_FILES", 0)
    project.write({"input": "1", "large": "1"})
    run({"e": ENTRY})
    project.write({"input": "2"})
    assert (reused(stored := run({"e": ENTRY})), out(stored)[0]) == ("source", "2")
    assert len(list(cache_folder().glob("store/state-*/files/src/large"))) == (1 if overlays else 3)


def test_an_entry_without_a_build_has_its_compilers_on_the_card_too(run):
    card = '[{"index": 0, "id": "c", "memory_used_mib": 0, "memory_total_mib": 1, "utilization_percent": 0}]'
    vendors = {"acme": {"list": f"echo '{card}'", "visible_env": "CARDS", "count": "echo 1"}}
    test = ["$CMAKE_C_COMPILER_LAUNCHER cc --version", junit()]
    entry = {"vendor": "acme", "gpu": 1, "setup": "true", "test": test}
    assert [run({"e": entry}, top={"vendors": vendors}).entry("e").status for _ in range(2)] == ["passed"] * 2


def test_a_suite_has_its_own_variables_devices_and_limit(run):
    card = '[{"index": 0, "id": "c", "memory_used_mib": 0, "memory_total_mib": 1, "utilization_percent": 0}]'
    vendors = {"acme": {"list": f"echo '{card}'", "visible_env": "CARDS", "count": "echo 1"}}
    suites = {
        "card": {"run": '[ "$CARDS$A" = 0own ]', "env": {"A": "own"}},
        "host": {"run": '[ "$CARDS$A" = all ]', "gpu": 0},
        "slow": {"run": "sleep 99", "gpu": 0, "timeout": "0.2s"},
    }
    entry = {"vendor": "acme", "gpu": 1, "env": {"A": "all"}, "junit": False, "test": suites}
    result = run({"e": entry}, top={"vendors": vendors}).entry("e")
    assert [suite.ok for suite in result.suites] == [True, True, False] and "timed out after 0.2 s" in result.reason
    assert [bool(step.lease) for step in result.steps] == [False, True, False]
