"""A pytest suite of uneven tests on four stand-in cards, beside the same suite on one.

The tests sleep, as a host does while its card computes, so that the result does not depend on this machine's cores.
Exits 1 if the split suite takes more than 1/3.5 of the time.
"""

import json
import os
import random
import shlex
import sys
import tempfile
from pathlib import Path

import yaml
from measuring import SAMEBUILD, header, row, timed

CARDS, TESTS, SUITE_SECONDS, TARGET = 4, 120, 80, 3.5
TEST_FILE = """import time, pytest
@pytest.mark.parametrize("seconds", {seconds})
def test_kernel(seconds):
    time.sleep(seconds)
"""


def uneven_seconds():
    """Most are short, and the longest takes a tenth of the whole."""
    weights = [1 / rank**0.75 for rank in range(1, TESTS + 1)]
    random.Random(0).shuffle(weights)
    return [round(SUITE_SECONDS * weight / sum(weights), 4) for weight in weights]


def run(folder, *, shards, reports):
    idle = {"memory_used_mib": 0, "memory_total_mib": 1024, "utilization_percent": 0}
    cards = [{"index": index, "id": f"card-{index}", **idle} for index in range(CARDS)]
    vendor = {"list": f"echo {shlex.quote(json.dumps(cards))}", "visible_env": "BENCH_DEVICES", "count": "echo 1"}
    suite = {"run": 'python -m pytest -q --junitxml "$MATRIX_RESULTS/all.xml"', "shards": shards}
    entry = {"name": "ops", "image": "host", "vendor": "bench", "device_code": False, "gpu": 1, "test": {"all": suite}}
    entry["env"] = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    (folder / "project/matrix.yaml").write_text(yaml.safe_dump({"vendors": {"bench": vendor}, "entries": [entry]}))
    timing = timed(
        [SAMEBUILD, "run", "--reports", folder / reports],
        folder / "project",
        SAMEBUILD_CACHE_DIR=str(folder / "cache"),
        SAMEBUILD_LEASE_DIR=str(folder / "leases"),
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    )
    (result,) = json.loads((folder / reports / "latest/run.json").read_text())["entries"]
    if result["tests"]["passed"] != TESTS:
        sys.exit(f"{result['tests']} instead of {TESTS} passed tests")
    return timing.seconds


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "project").mkdir()
        (folder / "project/test_kernels.py").write_text(TEST_FILE.format(seconds=uneven_seconds()))
        header("The whole command", "Seconds", "Speed-up")
        blind = run(folder, shards=CARDS, reports="first")
        alone = run(folder, shards=1, reports="reports")
        balanced = run(folder, shards=CARDS, reports="reports")
        by_xdist = timed([sys.executable, "-m", "pytest", "-q", "-n", str(CARDS)], folder / "project").seconds
    row("One card", f"{alone:.1f}", "")
    row(f"{CARDS} cards, with no earlier run", f"{blind:.1f}", f"{alone / blind:.2f}x")
    row(f"{CARDS} cards, by the last durations", f"{balanced:.1f}", f"{alone / balanced:.2f}x")
    row(f"pytest -n {CARDS}, with no container or lease", f"{by_xdist:.1f}", f"{alone / by_xdist:.2f}x")
    return alone / balanced < TARGET


if __name__ == "__main__":
    sys.exit(main())
