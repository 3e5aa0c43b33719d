"""Setting Dask up as every member of a cluster needs it, and reaching the scheduler."""

import asyncio
import logging
import signal
import ssl
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from importlib.metadata import version
from typing import Any

import dask.config
from distributed import Client, Security
from distributed.comm.core import CommClosedError
from distributed.core import rpc
from distributed.versions import VersionMismatchWarning

from orchestrator import __version__
from orchestrator.cluster.folder import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE, ClusterFolder
from orchestrator.errors import ClusterError, UsageError

_CONNECT_SECONDS = 5
_CLOSE_SECONDS = 2


class UnreachableError(ClusterError):
    """Nothing answers at the scheduler's address, for now."""


@cache
def versions() -> str:
    """What must be the same on every host. Python's version need not be."""
    return f"samebuild {__version__} with distributed {version('distributed')}"


def configure(folder: ClusterFolder, *, log_level: int = logging.ERROR) -> Security:
    """Set up this process's Dask, and return the mutual TLS that every connection must use."""
    patience = f"{folder.settings.lost_after}s"
    settings = {
        "comm.timeouts.connect": f"{min(folder.settings.lost_after, _CONNECT_SECONDS)}s",
        "comm.timeouts.tcp": f"{max(folder.settings.lost_after, 11)}s",  # Dask refuses less
        "scheduler.worker-ttl": patience,
        # Dask would not count a worker that leaves in good order. The client counts them all, and stops the retries.
        "scheduler.allowed-failures": 10**9,
        "scheduler.work-stealing": False,  # no task ever waits on a worker
        "scheduler.active-memory-manager.start": False,  # it would drop the copies that tell where a state is
        "worker.profile.enabled": False,
        "admin.tick.interval": "500ms",
        "admin.system-monitor.interval": "5s",
    }
    dask.config.set({f"distributed.{key}": value for key, value in settings.items()})
    # Below WARNING, Dask logs whole messages, and those hold secrets.
    for name in ("distributed", "distributed.core", "distributed.client", "tornado"):
        logging.getLogger(name).setLevel(log_level)
    warnings.filterwarnings("ignore", category=VersionMismatchWarning)
    files = {"cert": str(folder.path / CERTIFICATE_FILE), "key": str(folder.path / KEY_FILE)}
    security = Security(
        require_encryption=True,
        tls_min_version=ssl.TLSVersion.TLSv1_3,
        tls_ca_file=str(folder.path / AUTHORITY_FILE),
        **{f"tls_{role}_{kind}": file for role in ("client", "scheduler", "worker") for kind, file in files.items()},
    )
    try:
        security.get_connection_args("client")
    except ssl.SSLError as error:
        raise UsageError(f"the certificates in {folder.path} are damaged ({error}); copy the folder again") from None
    return security


class WithoutPages:
    """Dask's servers offer their logs over plain HTTP even with TLS on and the dashboard off."""

    def start_http_server(self, *args: object, **options: object) -> None:
        pass


async def greet(folder: ClusterFolder, security: Security) -> set[str]:
    """The workers' names. Raises ClusterError unless the scheduler answers, admits us and has our versions."""
    where = f"the scheduler at {folder.settings.address}"
    try:
        async with (
            asyncio.timeout(folder.settings.lost_after + _CONNECT_SECONDS),
            rpc(folder.url, connection_args=security.get_connection_args("client")) as scheduler,
        ):
            theirs = await scheduler.samebuild_versions()
            if theirs == versions():
                return {name for name, _ in (await scheduler.samebuild_workers()).values()}
    except OSError as error:
        if _is_refusal(error):
            raise ClusterError(
                f"{where} and {folder.path} do not have the same certificates; copy the scheduler's folder here"
            ) from None
        if isinstance(error, CommClosedError):  # in TLS 1.3 this is all that a refused client may see
            raise UnreachableError(f"{where} hung up; do it and {folder.path} have the same certificates?") from None
        raise UnreachableError(f"{where} does not answer; is `samebuild cluster scheduler` running there?") from None
    raise ClusterError(f"{where} runs {theirs}, and this host {versions()}; install the same versions everywhere")


def _is_refusal(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error is not None and not isinstance(error, ssl.SSLEOFError)


def _report_unless_timeout(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Dask leaves a timer behind when a connection breaks."""
    if not isinstance(context.get("exception"), TimeoutError):
        loop.default_exception_handler(context)


@asynccontextmanager
async def connected(folder: ClusterFolder) -> AsyncIterator[Client]:
    """Raises ClusterError as `greet` does. Once this ends, the workers stop whatever the client has left running."""
    security = configure(folder, log_level=logging.CRITICAL)
    asyncio.get_running_loop().set_exception_handler(_report_unless_timeout)
    await greet(folder, security)
    try:
        client = await Client(folder.url, security=security, asynchronous=True, set_as_default=False)
    except OSError as error:
        raise UnreachableError(f"lost the scheduler at {folder.settings.address}: {error}") from None
    try:
        yield client
    finally:
        with suppress(OSError):
            await asyncio.wait_for(client.close(), _CLOSE_SECONDS)


def stop_signal() -> asyncio.Event:
    """Is set by Ctrl-C or TERM."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
