"""Made-up runs of a matrix of eight entries."""

import hashlib
import json
from dataclasses import replace
from datetime import UTC, datetime

from orchestrator.artifacts.verdicts import ArtifactComparison, Cause, CheckResult, Comparison, Verdict
from orchestrator.folders import write_atomically
from orchestrator.results import record
from orchestrator.results.cases import Case, Outcome, count, save_cases
from orchestrator.results.changes import changes_since_previous
from orchestrator.results.logs import first_errors
from orchestrator.results.record import EntryResult, Evidence, Run, Status
from orchestrator.results.runs import StoredRun, entry_folder_name, save_run
from orchestrator.results.toolchain import Compiler, Toolchain

FIRST_NIGHT = datetime(2026, 11, 2, 2, 0, tzinfo=UTC).timestamp()
LIBRARY = "$MATRIX_PREFIX/lib/libkernels.so"
PLATFORMS = {
    "cpu-gcc": ("cpu", None, "gcc", "12.2.0", 41),
    "nvidia-sm_90": ("nvidia", "sm_90", "nvcc", "12.8.93", 188),
    "nvidia-sm_120": ("nvidia", "sm_120", "nvcc", "13.0.88", 0),
    "amd-gfx942": ("amd", "gfx942", "hipcc", "6.3.4", 231),
    "hygon-gfx936": ("hygon", "gfx936", "hipcc", "25.04.1", 204),
    "metax-xcore1000": ("metax", "xcore1000", "mxcc", "2.32.0", 162),
    "moore-mp_31": ("moore", "mp_31", "mcc", "4.0.1", 149),
    "ascend-910b": ("ascend", "910b", "bisheng", "8.1.0", 120),
}


def new_run(reports, night=0, **fields):
    started_at = FIRST_NIGHT + night * 86400
    folder = reports / datetime.fromtimestamp(started_at, UTC).strftime("%Y%m%d-%H%M%S-000")
    folder.mkdir(parents=True)
    fields = {"matrix": "matrix.yaml", "finished": True, "started_at": started_at, "version": "0.1.0"} | fields
    return StoredRun(folder, Run(id=folder.name, **fields))


def add_entry(stored, name, *, cases=(), artifacts=None, **fields):
    """`artifacts` gives the content of each by its path."""
    broken = any(case.outcome in (Outcome.FAILED, Outcome.ERRORED) for case in cases)
    defaults = {
        "status": Status.FAILED if broken else Status.PASSED,
        "evidence": Evidence.TESTED_ON_CPU,
        "inputs": record.Inputs(image="debian:12", engine="docker"),
        "started_at": stored.run.started_at,
    }
    entry = EntryResult(name=name, folder=f"entries/{entry_folder_name(name)}", tests=count(cases), **defaults | fields)
    save_cases(stored.folder / entry.folder, cases)
    for path, content in (artifacts or {}).items():
        file = f"{entry.folder}/artifacts/{path.removeprefix('$MATRIX_PREFIX/')}"
        (stored.folder / file).parent.mkdir(parents=True, exist_ok=True)
        (stored.folder / file).write_bytes(content)
        md5, sha256 = hashlib.md5(content).hexdigest(), hashlib.sha256(content).hexdigest()
        entry.artifacts.append(record.Artifact(path=path, size_bytes=len(content), md5=md5, sha256=sha256, file=file))
    entry.suites = entry.suites or [
        record.Suite(name=suite, ok=not (tests.failed or tests.errored), tests=tests)
        for suite in dict.fromkeys(case.suite for case in cases)
        if (tests := count(case for case in cases if case.suite == suite))
    ]
    stored.run.entries.append(entry)
    return entry


def logged_phase(stored, entry, name, log, **fields):
    """A phase with its log, and if it failed, its first error as a run would find it."""
    file = f"entries/{entry_folder_name(entry)}/{name.replace(':', '-')}.log"
    write_atomically(stored.folder / file, log)
    if not fields.get("ok", True):
        fields["first_errors"], fields["first_error_line"] = first_errors(stored.folder / file)
    return phase(name, log=file, **fields)


def add_source(stored, files):
    digest = hashlib.sha256(json.dumps(files).encode()).hexdigest()
    (stored.folder / "sources").mkdir(exist_ok=True)
    (stored.folder / "sources" / f"{digest}.json").write_text(json.dumps(files))
    return digest


def finish(stored):
    stored.run.changes = changes_since_previous(stored.folder.parent, stored)
    save_run(stored.folder, stored.run)
    return stored


def phase(name, *, ok=True, **fields):
    return record.Phase(name=name, ok=ok, **{"started_at": FIRST_NIGHT, "seconds": 1.0} | fields)


def sample_nights(reports, nights=2):
    """The last night is the mixed one."""
    return [_night(reports, night, tonight=night == nights - 1) for night in range(nights)]


def _night(reports, night, *, tonight):
    stored = new_run(reports, night, host="gpu-host-1", command="samebuild run all", seconds=402.0)
    commit = hashlib.sha1(b"%d" % night).hexdigest()
    digest = add_source(stored, {"CMakeLists.txt": "1" * 64, "src/softmax.cu": commit})
    stored.run.source = record.Source(digest=digest, commit=commit, ref="main")
    for name in PLATFORMS:
        _platform(stored, name, night, tonight=tonight)
    finish(stored)
    explained = {
        "hygon-gfx936": (
            Verdict.DIFFERENT,
            Cause(cause="device-code", where="gfx936", detail="3 of 52 kernels differ, such as softmax_kernel<half>"),
        ),
        "amd-gfx942": (
            Verdict.STAMPS_ONLY,
            Cause(cause="build-id", where=".note.gnu.build-id", detail="20 bytes", fix="link with --build-id=sha1"),
        ),
    }
    for position, change in enumerate(stored.run.changes):
        if change.entry in explained and change.comparison and change.comparison.verdict is not Verdict.IDENTICAL:
            verdict, cause = explained[change.entry]
            artifact = ArtifactComparison(path=LIBRARY, verdict=verdict, causes=[cause], same_host_code=True)
            stored.run.changes[position] = replace(change, comparison=Comparison(verdict=verdict, artifacts=[artifact]))
    save_run(stored.folder, stored.run)
    return stored


def _platform(stored, name, night, *, tonight):
    vendor, arch, family, version, build_seconds = PLATFORMS[name]
    if vendor == "ascend":
        fields = {"status": Status.SKIPPED, "evidence": Evidence.NONE, "inputs": None, "affected": False}
        add_entry(stored, name, vendor=vendor, arch=arch, reason="no changed file is under its paths", **fields)
        return
    version = "25.04.2" if tonight and vendor == "hygon" else version
    compiler = Compiler(name=family, path=f"/opt/{vendor}/bin/{family}", family=family, version=version)
    image, engine = ("host", "embedded") if vendor == "cpu" else (f"{vendor}-sdk:{version}", "docker")
    content = f"{name} {version} {night // 7 if vendor == 'moore' else 0} {tonight and vendor == 'amd'}".encode()
    cases = [] if name == "nvidia-sm_120" or (tonight and vendor == "metax") else _cases(vendor, night, tonight=tonight)
    entry = add_entry(
        stored,
        name,
        vendor=vendor,
        arch=arch,
        cases=cases,
        artifacts={} if tonight and vendor == "metax" else {LIBRARY: content * 999},
        evidence=Evidence.TESTED_ON_CPU if vendor == "cpu" else Evidence.TESTED_ON_DEVICE,
        toolchain=Toolchain(compilers=[compiler], used=[compiler], used_from="trace", tools={"cmake": "3.30.2"}),
        inputs=record.Inputs(image=image, engine=engine, source=stored.run.source.digest, commands={"build": "make"}),
        repeat_command=f"samebuild run {name}",
        build_reused=not build_seconds,
    )
    times = {"setup": 18, "build": build_seconds * (1 + night * 7 % 5 / 40), "install": 4, "load": 6}
    now = entry.started_at
    for step, seconds in times.items():
        reused = entry.build_reused and step != "load"
        failing = tonight and vendor == "metax" and step == "build"
        seconds = 0 if reused else seconds / 2 if failing else seconds
        log = f"{entry.folder}/{step}.log"
        entry.phases.append(phase(step, started_at=now, seconds=seconds, reused=reused, log=log))
        now += seconds
        if failing:
            errors = [
                "src/softmax.cu:41:9: error: use of undeclared identifier '__shfl_xor_sync'",
                "1 error generated.",
            ]
            entry.phases[-1] = replace(
                entry.phases[-1], ok=False, exit_code=2, first_errors=errors, first_error_line=88
            )
            entry.status, entry.evidence, entry.reason = Status.FAILED, Evidence.NONE, "build exited with 2"
            break
    if name == "nvidia-sm_120":
        entry.status, entry.evidence, entry.reason = Status.BUILT, Evidence.LOADED, "this host has no sm_120 device"
    if cases:
        now = _test_phases(entry, cases, now)
        entry.checks = [CheckResult(name="kernels", artifact=LIBRARY, passed=True, found="52 kernels")]
    entry.seconds = now - entry.started_at


def _test_phases(entry, cases, now):
    if entry.vendor != "cpu":
        waited = {"nvidia": 74.0, "hygon": 31.0}.get(entry.vendor, 0.4)
        now += waited
        entry.lease = record.Lease(devices=["GPU-3"], waited_seconds=waited, held_seconds=83.0, acquired_at=now)
    for suite, seconds in (("unit", 24), ("smoke", 59)):
        counts = count(case for case in cases if case.suite == suite)
        entry.phases.append(phase(f"test:{suite}", ok=not counts.failed, started_at=now, seconds=seconds))
        now += seconds
    entry.reason = "test:smoke exited with 1" if entry.tests.failed else None
    return now


def _cases(vendor, night, *, tonight):
    cases = [Case("unit", f"Runtime.{name}", Outcome.PASSED, 0.2) for name in ("Alloc", "Copy", "Stream", "Event")]
    for operation in ("add", "gemm", "softmax", "rms_norm", "rope", "attention", "top_k", "all_reduce"):
        for dtype in ("f32", "f16", "bf16", "fp8"):
            for width in (64, 128, 512, 1024, 4096, 8192):
                case = Case("smoke", f"test_ops.test_{operation}[{dtype}-{width}]", Outcome.PASSED, width / 9000)
                drifts = tonight and vendor == "hygon" and (operation, dtype) == ("softmax", "f16") and width >= 1024
                wobbles = vendor == "amd" and "top_k[bf16-8192" in case.name and night % 4 == 0 and not tonight
                if operation == "all_reduce" and dtype == "f32":
                    case = case._replace(outcome=Outcome.SKIPPED, message="needs two devices")
                elif (dtype == "fp8" and vendor not in ("nvidia", "amd")) or (dtype == "bf16" and vendor == "cpu"):
                    case = case._replace(outcome=Outcome.SKIPPED, message=f"{dtype} is not supported here")
                elif drifts or wobbles:
                    message = f"AssertionError: greatest difference {width / 97000:.4f} exceeds 0.001"
                    output = f">   assert_close(result, reference)\nE   {message}\n\ntest_ops.py:57: AssertionError"
                    case = case._replace(outcome=Outcome.FAILED, message=message, output=output)
                cases.append(case)
    return cases
