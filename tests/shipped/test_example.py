"""The shipped matrix, on the example library."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from orchestrator.matrix.load import load_matrix
from tests.devices.count_library import build_count_libraries
from tests.devices.stand_in import StandInHost
from tests.needs import need

VENDORS = ["nvidia", "amd", "hygon", "metax", "moore", "iluvatar", "cambricon", "ascend"]
FAULTS = """
#if defined(COMPILE_ERROR)
int planted = undeclared_name;
#elif defined(HANG)
#include <errno.h>
#include <string.h>
#include <unistd.h>
static int planted = strcmp(program_invocation_short_name, "unit_tests") == 0 ? pause() : 0;
#endif
"""


def read_matrix(checkout):
    return yaml.safe_load((checkout.path / "matrix.yaml").read_text())


def entry_named(matrix, name):
    return next(entry for entry in matrix["entries"] if entry["name"] == name)


def md5s(outcome):
    return {
        (name, artifact["path"]): artifact["md5"]
        for name, entry in outcome.entries.items()
        for artifact in entry["artifacts"]
    }


def test_the_default_selection_passes_without_an_engine(checkout):
    need("c++", "cmake", "make")
    outcome = checkout.run()

    assert outcome.exit_code == 0, outcome
    assert {name: entry["status"] for name, entry in outcome.entries.items()} == {
        "host-release": "passed",
        "host-debug": "passed",
        "host-nvcc-sm_90": "built" if shutil.which("nvcc") else "skipped",
        "cpu-gcc": "skipped",
        "cpu-clang": "skipped",
    }
    release = outcome.entries["host-release"]
    assert release["tests"] == {"passed": 24, "failed": 0, "errored": 0, "skipped": 3}
    assert sorted(artifact["path"].rpartition(".")[2] for artifact in release["artifacts"]) == ["so", "whl"]
    assert (outcome.folder / "index.html").is_file()
    assert checkout.git("status", "--porcelain") == ""

    # On the build that is there already: the CUDA library's tests fail, and never skip, where they see no device.
    if shutil.which("nvcc"):
        matrix = read_matrix(checkout)
        del entry_named(matrix, "host-nvcc-${{ arch }}")["test"]
        checkout.matrix(matrix)
        entry = checkout.run("host-nvcc-sm_90").entry
        assert (entry["status"], entry["tests"]) == ("failed", {"passed": 6, "failed": 21, "errored": 0, "skipped": 0})


def test_every_vendor_has_a_recipe_and_an_entry_that_leases_a_card(checkout):
    entries = load_matrix(checkout.path / "matrix.yaml").entries
    recipes = {entry.vendor: entry.image_name for entry in entries if entry.device_count and entry.image != "host"}

    assert recipes == {vendor: f"images/{vendor}/Dockerfile" for vendor in VENDORS}
    assert all((checkout.path / recipe).is_file() for recipe in recipes.values())


@pytest.mark.timeout(900)
def test_gcc_and_clang_repeat_their_bytes_in_containers_and_faults_are_told_apart(checkout, docker):
    """One test, because all its runs need the image that the first one builds."""
    matrix = read_matrix(checkout)
    for name in ("cpu-gcc", "cpu-clang"):
        entry_named(matrix, name)["image"]["args"] = {"BASE": docker.image}
    checkout.matrix(matrix)

    first = checkout.run("cpu-gcc", "cpu-clang")
    second = checkout.run("cpu-gcc", "cpu-clang", "--no-cache")

    assert [entry["status"] for run in (first, second) for entry in run.record["entries"]] == ["passed"] * 4, first
    assert not any(entry["build_reused"] for entry in second.record["entries"])
    assert md5s(first) == md5s(second)
    assert len(set(md5s(first).values())) == 4

    source = "examples/vecops/src/cpu.cpp"
    text = (checkout.path / source).read_text()
    wrong_sum = "\n#ifdef WRONG_SUM\n  *total += 1;\n#endif\n  return nullptr;\n}\n\nVECOPS"
    checkout.write({source: text.replace("\n  return nullptr;\n}\n\nVECOPS", wrong_sum) + FAULTS})
    only_ctest = {"install": "", "load": "", "artifacts": "build/*.so", "checks": []}
    gcc = entry_named(matrix, "cpu-gcc") | only_ctest | {"test": matrix["defaults"]["test"]["unit"]}
    matrix["entries"] = [
        gcc | {"name": fault, "env": {"CXXFLAGS": f"-D{fault}"}, "timeout": {"test": limit}}
        for fault, limit in (("COMPILE_ERROR", "5m"), ("WRONG_SUM", "5m"), ("HANG", "1s"))
    ]
    checkout.matrix(matrix)

    faulty = checkout.run()

    assert faulty.exit_code == 1
    assert {entry["status"] for entry in faulty.record["entries"]} == {"failed"}
    (failed_phase,) = (phase for phase in faulty.entries["COMPILE_ERROR"]["phases"] if not phase["ok"])
    assert failed_phase["name"] == "build"
    assert "undeclared_name" in json.dumps(failed_phase["first_errors"])
    assert faulty.entries["WRONG_SUM"]["tests"]["failed"] == 3
    assert faulty.entries["WRONG_SUM"]["artifacts"]
    assert "timed out" in faulty.entries["HANG"]["reason"]


def test_nox_runs_the_hygon_entry_on_one_leased_card(checkout, docker, tmp_path, monkeypatch):
    StandInHost(tmp_path / "host", monkeypatch).install(
        "hygon", libraries=build_count_libraries(tmp_path / "libraries")
    )
    dtk, _ = docker.client.images.build(
        path=str(Path(__file__).with_name("stand_in_dtk")),
        buildargs={"BASE": docker.image},
        tag="samebuild-test:dtk",
        network_mode="none",
        rm=True,
    )
    matrix = read_matrix(checkout)
    entry_named(matrix, "hygon-${{ arch }}")["image"]["args"] = {"BASE": dtk.tags[0]}
    checkout.matrix(matrix)

    done = subprocess.run([sys.executable, "-m", "nox", "-s", "matrix", "--", "hygon"], cwd=checkout.path)

    (entry,) = json.loads((checkout.path / "reports/latest/run.json").read_text())["entries"]
    assert (done.returncode, entry["name"], entry["status"]) == (0, "hygon-gfx936", "passed"), entry["reason"]
    assert entry["tests"] == {"passed": 27, "failed": 0, "errored": 0, "skipped": 0}
    assert len(entry["lease"]["devices"]) == 1
