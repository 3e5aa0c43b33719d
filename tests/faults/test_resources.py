"""Full disks, memory kills and processes that a phase leaves behind."""

import os

import pytest

from orchestrator.folders import cache_folder
from tests.faults.aftermath import assert_ends, assert_tidy, hang
from tests.support.daemons import PrivateDocker
from tests.support.reports import junit

PASSES = {"build": "echo made >out", "artifacts": "out", "test": junit()}
FULL = ("error", "the disk is full")
FILL = "head -c 100000000 /dev/zero"


@pytest.mark.parametrize(
    "filler", [{"build": FILL}, {"build": f"{FILL} >big", "artifacts": "big"}], ids=["log", "artifact"]
)
def test_a_full_reports_disk_still_gets_the_record_and_the_page(project, entries, small_disk, docker, filler):
    small_disk(project.path / "reports", 8)
    entries({"before": PASSES, "fills": {"image": docker.tiny_image, **filler}}, image="host")
    outcome = project.run("-j", "1")

    assert_ends(outcome, {"before": ("passed", ""), "fills": FULL})
    assert outcome.exit_code == 3 and "the disk is full" in (outcome.folder / "index.html").read_text()
    assert_tidy(project)

    with pytest.raises(OSError, match="No space"):
        (project.path / "reports/rest").write_bytes(bytes(8 << 20))
    refused = project.samebuild("run", "before")
    assert refused.returncode == 3 and "No space left on device" in refused.stderr and "Traceback" not in refused.stderr
    small_disk(project.path / "reports", 32)
    assert project.run("before").exit_code == 0
    assert_tidy(project)


FILLERS = {
    "says-so": {"build": f"{FILL} >big"},
    "keeps-quiet": {"build": f"{FILL} >big 2>/dev/null"},
    "before-the-probes": {
        "setup": f"{FILL} >big 2>/dev/null || true",
        "build": "true",
        "compilers": "cat",
        "network": False,
    },
}


def test_a_full_cache_disk_is_never_the_builds_fault(project, entries, small_disk):
    """The embedded engine builds there, too."""
    small_disk(cache_folder(), 12)
    entries({"before": PASSES, **FILLERS}, image="host", optional=True)
    outcome = project.run("-j", "1")
    assert_ends(outcome, {"before": ("passed", ""), **dict.fromkeys(FILLERS, FULL)})
    assert_tidy(project)

    project.write({"large": os.urandom(13 << 20)})
    refused = project.samebuild("run", "before")
    assert refused.returncode == 3 and "No space left on device" in refused.stderr
    small_disk(cache_folder(), 100)
    assert project.run("before").exit_code == 0
    assert_tidy(project)


def test_a_full_disk_of_the_daemon_is_never_the_builds_fault(project, entries, small_disk, monkeypatch):
    daemon = PrivateDocker()
    small_disk(daemon.folder / "data", 60)
    with daemon:
        monkeypatch.setenv("DOCKER_HOST", daemon.host)
        entries({"before": PASSES, **FILLERS}, image=daemon.tiny_image, optional=True)
        assert project.run("before").exit_code == 0
        for name in FILLERS:
            assert_ends(project.run(name), {name: FULL})
        assert project.run("before").entry["build_reused"]
        assert_tidy(project, daemon)


@pytest.mark.parametrize("engine", ["embedded", "docker"])
def test_memory_kills_and_stray_processes_get_their_status(project, entries, docker, engine):
    greedy = 'awk \'BEGIN { s = "x"; while (length(s) < 2e8) s = s s; system("sleep 60") }\''
    memory = ("failed", "more than its `memory` of 64 MiB")
    cases = {
        "memory-in-build": ({"memory": "64m", "build": greedy}, memory),
        "memory-in-test": ({"memory": "64m", "test": [junit(), greedy]}, memory),
        "killed-otherwise": ({"memory": "64m", "build": "kill -9 $$"}, ("failed", "neither for its timeout")),
        "background": ({"build": f"{hang()} &", "test": [f"setsid {hang()} &", junit()]}, ("passed", "")),
        "background-writer": ({"build": "yes >/dev/stderr &", "test": junit()}, ("passed", "")),
        "late-failure": ({"test": f"{junit()}\n(sleep 5; {junit(a='fail')}) &"}, ("passed", "")),
        "kills-its-group": ({"build": f"trap '' TERM; {hang()} & kill 0", "test": junit()}, ("passed", "")),
        "stopped": ({"build": "kill -STOP $$", "timeout": {"build": 0.5}}, ("failed", "timed out")),
    }
    entries(
        {name: keys for name, (keys, _) in cases.items()}, image="host" if engine == "embedded" else docker.tiny_image
    )
    assert_ends(project.run("-j", "4"), {name: end for name, (_, end) in cases.items()})
    assert_tidy(project, docker)
