"""The reports: a whole run of many tests beside `junit2html --report-matrix`, a huge log, and `clean` over many runs.

Run it as `python benchmarks/report.py`, or name some of `tests`, `million`, `log` and `clean`. It installs junit2html
into an environment of its own, and needs Chromium on PATH for the time until a page is usable.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from measuring import header, row

PLATFORMS = 8
TESTS = 12_500
OPERATIONS = ("add", "gemm", "softmax", "rms_norm", "rope", "attention", "top_k", "all_reduce", "conv2d", "cumsum")
TYPES = ("float32", "float16", "bfloat16", "int8", "float8")
SAMEBUILD = [sys.executable, "-m", "orchestrator"]
GRID_HAS_SEARCHED = 'document.querySelector(".test-row")?.textContent.includes("gemm")'
ERROR_IS_IN_VIEW = 'document.querySelector(":target")?.getBoundingClientRect().bottom < innerHeight'


def pytest_report(seed, tests):
    """As pytest writes it, with 1% failures that each have their own traceback, and 10% skips."""
    chance = random.Random(seed)
    yield '<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest">'
    for number in range(tests):
        operation, dtype, roll = OPERATIONS[number * 10 // tests], TYPES[number % 5], chance.random()
        yield f'<testcase classname="tests.ops.test_{operation}" name="test_{operation}[{dtype}-shape{number}]"'
        yield f' time="{chance.expovariate(20):.3f}"'
        if roll < 0.01:
            message = f"AssertionError: greatest absolute difference {chance.random():.6f} exceeds 0.001"
            frames = "".join(f"    x{n} = tensor([{chance.random():.8f}], dtype={dtype})\n" for n in range(15))
            yield f'><failure message="{message}">{frames}E   {message}</failure></testcase>'
        elif roll < 0.11:
            yield f'><skipped type="pytest.skip" message="{dtype} is not supported">skipped</skipped></testcase>'
        else:
            yield " />"
    yield "</testsuite></testsuites>"


def project(folder, matrix):
    folder.mkdir()
    (folder / "matrix.yaml").write_text(matrix)
    return folder


def project_with_tests(folder, tests):
    """Each entry's suite hands in a report that is there already, so that all the time is the tool's."""
    entries = "".join(
        f'  - {{name: p{number}, image: host, build: "true", test: "cp p{number}.xml $MATRIX_RESULTS"}}\n'
        for number in range(PLATFORMS)
    )
    project(folder, f"entries:\n{entries}")
    for number in range(PLATFORMS):
        with (folder / f"p{number}.xml").open("w") as file:
            file.writelines(pytest_report(number, tests))
    return folder


def measure(command, folder, *, exit_code=0):
    """Wall seconds, CPU seconds and peak MB."""
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != exit_code:
        sys.exit(f"{command} did not end with {exit_code}:\n{output[-3000:].decode(errors='replace')}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def figures(wall, cpu, megabytes):
    return f"{wall:.2f} s", f"{cpu:.2f} s", f"{megabytes:.0f} MB"


def page_figures(file, fragment, condition):
    """Its size, and the time from opening it until a frame in which the condition holds."""
    size = f"{file.stat().st_size / 1e6:.2f} MB"
    if not (chromium := shutil.which("chromium")):
        return size, "no Chromium"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(file.resolve().as_uri() + fragment)
        waiting = f"do await new Promise(requestAnimationFrame); while (!({condition}));"
        milliseconds = page.evaluate(f"async () => {{ {waiting} return performance.now(); }}")
    return size, f"{milliseconds / 1000:.2f} s"


def whole_runs(folder, tests, *, rounds):
    """The fastest of some runs, each of which is compared with the one before."""
    best = min([measure([*SAMEBUILD, "run", "all"], folder, exit_code=1) for _ in range(rounds + 1)][1:])
    latest = folder / "reports/latest"
    if (latest / "junit.xml").read_text().count("<testcase ") != PLATFORMS * tests:
        sys.exit("the run did not report every test")
    page = page_figures(latest / "index.html", "#q=gemm", GRID_HAS_SEARCHED)
    row("samebuild run", f"{PLATFORMS} x {tests:,}", *figures(*best), *page)
    return best


def tests(scratch):
    tools = scratch / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", tools.parent], check=True)
    subprocess.run([tools / "pip", "install", "--quiet", "--disable-pip-version-check", "junit2html"], check=True)
    folder = project_with_tests(scratch / "tests", TESTS)
    header("Tool", "Tests", "Wall", "CPU", "Peak memory", "Page", "Usable after")
    command = [tools / "junit2html", "--report-matrix", "matrix.html", *sorted(folder.glob("*.xml"))]
    (elsewhere := scratch / "junit2html").mkdir()
    theirs = min(measure(command, elsewhere) for _ in range(3))
    size = f"{(elsewhere / 'matrix.html').stat().st_size / 1e6:.2f} MB"
    row("junit2html", f"{PLATFORMS} x {TESTS:,}", *figures(*theirs), size, "not measured")
    ours = whole_runs(folder, TESTS, rounds=5)
    print(f"\nsamebuild is {theirs[0] / ours[0]:.1f}x as fast, and {theirs[1] / ours[1]:.1f}x by CPU time.")


def million(scratch):
    header("Tool", "Tests", "Wall", "CPU", "Peak memory", "Page", "Usable after")
    whole_runs(project_with_tests(scratch / "million", 10 * TESTS), 10 * TESTS, rounds=1)


def log(scratch):
    noise = "yes 'g++ -O2 -Iinclude -c src/kernels/softmax.cc -o build/softmax.o' | head -c 500000000 || true"
    script = f"{noise}; echo; echo 'k.cu:7: error: no such type'; {noise}; exit 1"
    folder = project(scratch / "log", f'entries:\n  - {{name: a, image: host, build: "{script}"}}\n')
    header("With a log of 1 GB", "Wall", "CPU", "Peak memory", "The log's page", "At the error after")
    row("samebuild run", *figures(*measure([*SAMEBUILD, "run", "all"], folder, exit_code=1)), "", "")
    reported = measure([*SAMEBUILD, "report"], folder)
    page = page_figures(folder / "reports/latest/entries/a/build.log.html", "", ERROR_IS_IN_VIEW)
    row("samebuild report", *figures(*reported), *page)


def clean(scratch):
    """The runs are copies of a real one's record, with its one entry 200 times. Their logs are left out."""
    from orchestrator.results.runs import find_run, save_run

    entry = "{name: a, image: host, build: 'echo 1 >a.so', test: 'true', junit: false, artifacts: [a.so]}"
    folder = project(scratch / "clean", f"entries:\n  - {entry}\n")
    measure([*SAMEBUILD, "run", "all"], folder)
    stored = find_run(folder / "reports", "latest")
    stored.run.entries = [replace(stored.run.entries[0], name=f"entry-{number}") for number in range(200)]
    save_run(stored.folder, stored.run)
    for number in range(299):
        (copy := folder / "reports" / f"20200101-000000-{number:03}").mkdir()
        os.link(stored.folder / "run.json", copy / "run.json")
    header("Over 300 runs of 200 entries", "Wall", "CPU", "Peak memory")
    row("samebuild clean --dry-run", *figures(*measure([*SAMEBUILD, "clean", "--dry-run"], folder)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tests, million, log, clean)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["SAMEBUILD_CACHE_DIR"] = f"{scratch}/cache"
            parts[name](Path(scratch))
