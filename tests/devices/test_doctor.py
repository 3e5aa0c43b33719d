"""Finding out before a build, with `doctor`, `doctor --probe` and the start of a run."""

import json
import os
import stat

import pytest

from tests.devices.stand_in import StandInHost, leasing
from tests.devices.test_transcripts import replay


def probed(project, *arguments):
    done = project.samebuild("doctor", "--probe", "--json", *arguments)
    (probe,) = json.loads(done.stdout)
    assert done.returncode == (0 if all(finding["ok"] for finding in probe["findings"]) else 3)
    return probe


def test_a_probe_tries_the_card_without_building_and_its_text_can_be_replayed(
    project, host, entry, tmp_path, monkeypatch
):
    entry("hygon", setup="false", build="false")
    done = project.samebuild("doctor", "--probe", "hygon")
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert "PCI address confirmed" in done.stdout and "hygon-gpu can use its card" in done.stdout
    assert "SN: XX" in done.stdout and "SN: X2" not in done.stdout
    assert not (project.path / "reports").exists()
    cards, expected = replay(StandInHost(tmp_path / "other", monkeypatch), done.stdout)
    assert len(cards) == 3 and cards == expected


@pytest.mark.parametrize(
    ("subject", "detail", "key"),
    [
        ("listing", "lists no device: a new layout", "`listings`"),
        ("exposure", "/dev/kfd does not exist", "`nodes`"),
        ("count", "libhsa-runtime64.so.1: cannot open", "`activate`"),
    ],
)
def test_a_probe_says_which_step_failed_and_what_to_override(project, host, entry, subject, detail, key):
    entry("hygon", count=1)
    if subject == "listing":
        host.publish(first="echo 'a new layout'; exit")
    else:
        (host.root / ("dev/kfd" if subject == "exposure" else host.kind.driver_library)).unlink()
    probe = probed(project)
    *before, last = probe["findings"]
    assert all(finding["ok"] for finding in before)
    assert (last["subject"], last["ok"]) == (subject, False)
    assert detail in last["detail"] and detail in probe["transcript"]
    assert key in probe["advice"] and "vendors.hygon" in probe["advice"]


def test_a_probe_takes_no_card_that_is_held(project, entry):
    with leasing(entry("hygon", count=1, gpu={"wait": "0s"}), holder="nightly"):
        last = probed(project, "--device", "0")["findings"][-1]
    assert last["subject"] == "lease" and "held by nightly" in last["detail"]


def test_a_missing_node_is_found_before_the_build(project, host, entry):
    entry("hygon")
    assert "cards by nodes; driver: /opt/hyhal" in project.samebuild("doctor", "hygon").stdout
    (host.root / "dev/kfd").unlink()
    doctor, outcome = project.samebuild("doctor", "hygon"), project.run()
    assert (doctor.returncode, outcome.exit_code, outcome.entry["phases"]) == (3, 3, [])
    assert "/dev/kfd does not exist" in doctor.stdout and "/dev/kfd does not exist" in outcome.entry["reason"]
    assert project.run("--build-only").entry["status"] == "built"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a node")
def test_a_user_gets_a_nodes_group_and_a_node_shut_to_them_is_found_before_the_build(project, host, entry):
    entry("hygon", user="1234")
    (node := host.root / "dev/kfd").unlink()
    os.mknod(node, stat.S_IFCHR, os.makedev(1, 3))
    os.chown(node, 0, 4321)
    node.chmod(0o660)
    assert project.samebuild("doctor", "hygon").returncode == 0
    node.chmod(0o600)
    outcome = project.run()
    assert outcome.entry["phases"] == [] and "may not open /dev/kfd" in outcome.entry["reason"]
