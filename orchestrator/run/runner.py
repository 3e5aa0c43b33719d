"""Running one entry from start to end. A local run and a cluster's worker both come through `run_entry`."""

import errno
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from orchestrator.engines.seam import Image
from orchestrator.errors import CancelledError, EngineError, NoDeviceError, SamebuildError, UnavailableError
from orchestrator.folders import write_atomically
from orchestrator.matrix.entry import Entry
from orchestrator.results.masking import SHORTEST_SECRET, Masker, without_credentials
from orchestrator.results.record import EntryResult, Inputs, Phase, Status
from orchestrator.run import building, last_runs, testing, verdict
from orchestrator.run.attempt import Attempt, Failure
from orchestrator.run.capacity import Claim
from orchestrator.run.host import Host
from orchestrator.run.job import Job, blank_result
from orchestrator.run.station import Station
from orchestrator.scratch import delete_tree

_IMAGE_PATIENCE_SECONDS = 1.0


def run_entry(job: Job, host: Host, claim: Claim, run_folder: Path) -> EntryResult:
    """Never raises: whatever happens is in the result. Its files go to `run_folder / result.folder`.

    The claim is finished and no lease is held when this returns; `host` sees to the containers.
    """
    result = blank_result(job.entry)
    result.host, result.started_at, start = os.uname().nodename, time.time(), time.monotonic()
    try:
        claim.enter(host.cancel)
        with attempting(job, host, claim, run_folder, result) as attempt:
            _run(attempt)
    except building.StaleBuildError:
        delete_tree(run_folder / result.folder)
        return run_entry(replace(job, options=replace(job.options, read_cache=False)), host, claim, run_folder)
    except Exception as error:
        # Ctrl-C also reaches the tools that we started, and cuts short what we ask of a daemon.
        cause = CancelledError("interrupted") if host.cancel.is_set() else error
        record_error(result, cause, skippable=job.entry.optional and not job.options.strict)
    finally:
        claim.finish()
        host.states.release(result.name)
    result.seconds = round(time.monotonic() - start, 3)
    if result.status in (Status.PASSED, Status.BUILT) and not result.build_reused:
        last_runs.remember_seconds(job, result.seconds - (result.lease.waited_seconds if result.lease else 0))
    # Logs and reports were masked as they came. This catches what probes and messages picked up.
    masker = _masker(job, host.network.env)
    return masker.record(result) if masker else result


def record_error(result: EntryResult, error: Exception, *, skippable: bool) -> None:
    result.status, result.reason = Status.ERROR, str(error)
    if isinstance(error, CancelledError):
        result.status = Status.CANCELLED
    elif isinstance(error, UnavailableError) and skippable:
        result.status = Status.SKIPPED
    elif isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        result.reason = f"the disk is full ({error}); free some space" if full else str(error)
    elif isinstance(error, EngineError) and "no space left on device" in result.reason.lower():
        result.reason = f"the disk is full ({error}); free some space"
    elif not isinstance(error, SamebuildError):
        import traceback

        where = traceback.extract_tb(error.__traceback__)[-1]
        result.reason = f"a fault in samebuild: {error!r} at {Path(where.filename).name}:{where.lineno}"


def _masker(job: Job, network_env: dict[str, str]) -> Masker:
    entry = job.entry
    scripts = [entry.activate, *entry.scripts.values(), *(suite.run for suite in entry.test.values())]
    arguments = [] if isinstance(job.image, str) else job.image.args.values()
    return Masker(job.secrets.values(), urls=[*network_env.values(), *entry.env.values(), *scripts, *arguments])


@contextmanager
def attempting(job: Job, host: Host, claim: Claim, run_folder: Path, result: EntryResult) -> Iterator[Attempt]:
    """An attempt that has its image, and no container yet."""
    entry = job.entry
    result.inputs = Inputs(
        image=entry.image_name,
        source=job.source.record.digest,
        extra_sources={name: snapshot.record for name, snapshot in job.extra_sources.items()},
        env={name: without_credentials(value) for name, value in entry.env.items()},
        secrets=entry.secret_names,
        commands={
            **({"activate": entry.activate} if entry.activate else {}),
            **entry.scripts,
            **{f"test:{name}" if name else "test": suite.run for name, suite in entry.test.items()},
        },
    )
    _check_host(job)
    engine = host.engine(job.image)
    image = _await_image(job, host, claim, run_folder, result)
    result.inputs = replace(result.inputs, engine=engine.name, image_id=image.id, image_digest=image.digest)
    station = Station(job, host, engine, image)
    station.jobs = job.options.pins.jobs or claim.jobs()
    try:
        yield Attempt(job, host, claim, run_folder, result, _masker(job, host.network.env), engine, image, station)
    except UnavailableError:
        station.check_room()  # on a full disk every probe fails, and an optional entry must not be skipped for that
        raise
    finally:
        station.leave()


def check_secrets(entry: Entry, values: Mapping[str, str]) -> None:
    for name in entry.secret_names:
        if not values.get(name):
            raise UnavailableError(f"the secret {name} is not set; export it before the run")
        if len(values[name]) < SHORTEST_SECRET:
            raise SamebuildError(f"the secret {name} is too short to be masked; a value like that belongs in `env`")


def _check_host(job: Job) -> None:
    entry = job.entry
    check_secrets(entry, job.secrets)
    if entry.optional and entry.device_count and entry.test and not (job.options.strict or job.options.build_only):
        from orchestrator.devices.lease import ensure_possible

        ensure_possible(testing.device_request(entry, job.vendor, job.matrix_file.parent))


def _await_image(job: Job, host: Host, claim: Claim, run_folder: Path, result: EntryResult) -> Image:
    pending, started_at = host.image(job), time.time()
    if not wait([pending.future], _IMAGE_PATIENCE_SECONDS).done:
        with claim.aside(host.cancel):
            wait([pending.future])
    if pending.log:
        log, ok = f"{result.folder}/image.log", not pending.future.exception()
        write_atomically(run_folder / log, "\n".join([*pending.log, ""]))
        result.phases.append(
            Phase(name="image", ok=ok, started_at=started_at, seconds=time.time() - started_at, log=log)
        )
    return pending.future.result()


def _run(attempt: Attempt) -> None:
    job, result = attempt.job, attempt.result
    building.build(attempt)
    untested = "no tests were asked for" if job.options.build_only and job.entry.test else None
    if not attempt.failures:
        _check_artifacts(attempt)
        if job.entry.test and not untested:
            try:
                testing.run_tests(attempt)
            except NoDeviceError as error:
                untested, result.incomplete = f"not tested: {error}", True
    verdict.conclude(result, job.entry, attempt.failures, untested=untested)


def _check_artifacts(attempt: Attempt) -> None:
    if not attempt.job.entry.checks:
        return
    from orchestrator.artifacts.checks import run_checks

    result = attempt.result
    attempt.doing("checks")
    files = {artifact.path: attempt.run_folder / artifact.file for artifact in result.artifacts}
    result.checks = run_checks(attempt.job.entry.checks, files)
    attempt.failures += [
        Failure(f"check {check.name} failed on {check.artifact}: {check.found}")
        for check in result.checks
        if not check.passed
    ]
