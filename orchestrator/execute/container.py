"""A step's container: what it is started with, and how a script is run in it."""

import posixpath
import re
import shlex
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from orchestrator.engines.seam import ContainerSpec, Engine, Exposure, Mount
from orchestrator.engines.shell import Exit, Sink
from orchestrator.errors import EngineError, SamebuildError, UnavailableError
from orchestrator.execute.granting import start_granted
from orchestrator.execute.network import CERTIFICATES_PATH
from orchestrator.execute.placing import behind_volumes, outside, place
from orchestrator.execute.states import State
from orchestrator.plan import environment
from orchestrator.plan.environment import OWN_PATH, PRELUDE_PATH, RESULTS_PATH, SCRIPT_PATH
from orchestrator.plan.step import Script, Step
from orchestrator.results.masking import SecretFinder
from orchestrator.toolchains.workspace import Captured

if TYPE_CHECKING:
    from orchestrator.execute.host import Host

_SHM_BYTES, _SHM_BYTES_WITH_DEVICES = 256 << 20, 8 << 30
_GRACE_SECONDS = 20
"""What a test runner has, after a timeout, to write its report."""
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_IS_FULL = f"cd {OWN_PATH} && [ -w . ] || exit; ! printf %65536s '' >.room; full=$?; rm -f .room; exit $full"
_FIND_SHELL = "command -v bash || { command set -o pipefail 2>/dev/null && echo sh; }"


def mounts_of(step: Step) -> tuple[Mount, ...]:
    """Raises UnavailableError for a volume that this host lacks."""
    mounts = []
    for volume in step.description.volumes:
        if not (source := step.volume_path(volume)).exists():  # Docker would make it, for root
            raise UnavailableError(f"the volume {source} does not exist on this host")
        target = PurePosixPath(posixpath.normpath(volume.target))
        if target.is_relative_to(RESULTS_PATH) or PurePosixPath(RESULTS_PATH).is_relative_to(target):
            raise SamebuildError(
                f"the volume at {volume.target} overlaps $MATRIX_RESULTS, which is emptied before each suite; "
                "give it another target"
            )
        mounts.append(Mount(str(source.resolve()), volume.target, not volume.writable, volume.relabel))
    return tuple(mounts)


class StepContainer:
    """It starts from the parent's files, or else from `image`, with the step's sources in place."""

    def __init__(
        self, step: Step, parent: State | None, host: "Host", engine: Engine, image: str, exposure: Exposure
    ) -> None:
        self.step, self._parent, self._host, self._exposure = step, parent, host, exposure
        description, settings, limits = step.description, step.description.settings, step.limits
        # An object that holds a secret would stay in the compiler cache.
        sees_secrets = bool(description.secrets or (parent and parent.holds_secret))
        self.ccache = settings.ccache and step.reuse.read and step.name != "setup" and not sees_secrets
        self.prelude = parent.prelude if parent else ""
        self.jobs = 1
        self._shell = settings.shell
        self._mounts = mounts_of(step)
        spec = ContainerSpec(
            parent.image if parent else image,
            label=step.entry,
            hostname=description.pins.hostname,
            folders=(OWN_PATH, description.pins.source_path),
            network=description.network,
            ccache=self.ccache,
            mounts=self._mounts,
            exposure=exposure,
            platform=settings.platform,
            user=settings.user,
            cpus=limits.cpus,
            memory_bytes=limits.memory_bytes,
            shm_size_bytes=limits.shm_size_bytes or (_SHM_BYTES_WITH_DEVICES if description.devices else _SHM_BYTES),
        )
        self.container, self.grants = start_granted(
            engine, spec, settings, description.vendor, is_test=description.is_test, cancel=host.cancel
        )
        self.shell = self.container.shell

    def place_sources(self) -> None:
        description = self.step.description
        hidden = behind_volumes(self.shell, [mount.target for mount in self._mounts], self._parent)
        self.files = place(
            self.container,
            self.step.sources,
            self._parent,
            mtime=description.pins.epoch,
            hidden=hidden,
            extra=self._host.network.files if description.network else [],
        )
        self.visible_files = outside(hidden, self.files)

    def run(self, script: Script, sink: Sink, *, before: str = "") -> Exit:
        """Run a script of the user's, stopping at its first failing command."""
        if not self._found_shell() and _PIPE.search(script.text):
            raise UnavailableError(
                "the image has no bash, and its sh would overlook a failure inside a pipe; "
                "install bash, or accept that with `shell: sh`"
            )
        staging, command = self._staged(script.text, environment.strictly(self._prelude()) + before, script.env)
        # With `exec`, no shell of ours is left for a script's `kill 0` to end.
        return self.shell.run(
            f"{staging}exec {command}",
            sink,
            timeout_seconds=self.step.limits.timeouts[script.name],
            grace_seconds=_GRACE_SECONDS if script.phase == "test" else 0,
        )

    def capture(self, script: str) -> Captured:
        """Run a probe of our own in the step's environment."""
        staging, command = self._staged(
            script, f"{{ {environment.activation(self.step.description)}; }} >/dev/null 2>&1\n", {}
        )
        outcome, output = self.shell.capture(staging + command)
        return Captured(outcome.exit_code, output.decode(errors="replace"))

    def interact(self, command: list[str]) -> int:
        """Run a command, or else a shell, on the caller's terminal in the environment of a phase."""
        prompt = shlex.quote(f"[{re.sub(r'[^A-Za-z0-9_.+-]', '_', self.step.entry)}] $PWD$ ")
        shell = self._found_shell() or "/bin/sh"
        default = f"PS1={prompt} exec {shell}{' --norc' * shell.endswith('/bash')}"
        staging, run = self._staged(f"exec {shlex.join(command)}" if command else default, self._prelude(), {})
        starter = f"{OWN_PATH}/enter"
        self.shell.capture(f"printf %s {shlex.quote(f'{staging}exec {run}')} >{starter}")
        return self.container.interact(["/bin/sh", starter])

    def tidy(self) -> None:
        """Remove the files of ours that no key covers, before the container is saved."""
        self.shell.capture(f"rm -rf {SCRIPT_PATH} {PRELUDE_PATH} {CERTIFICATES_PATH}")

    def count_new_files(self) -> int:
        """In the folders where builds write. /dev/zero is made when a container starts."""
        folders = f'{self.step.description.pins.source_path} {OWN_PATH} /tmp "$HOME"'
        said = self.shell.capture(f"find {folders} -xdev -cnewer /dev/zero 2>/dev/null | wc -l")[1]
        return int(said) if said.strip().isdigit() else 0

    def check_room(self) -> None:
        """After a failure. Raises EngineError if the container's disk is full, which few tools say in so many words."""
        if self.shell.capture(_IS_FULL)[0].ok:
            raise EngineError("the disk is full; free some space, for instance with `samebuild clean`")

    def secret_finder(self) -> SecretFinder:
        """For all that its entry has, since an earlier step may have left any of it in a file."""
        return SecretFinder(self.step.secrets, urls=[*self._host.network.env.values(), *self.step.urls])

    def host_pid(self) -> int | None:
        return self.container.host_pid()

    def _found_shell(self) -> str:
        """Empty if the image has only a shell that overlooks failures inside a pipe."""
        if self._shell is None:
            self._shell = self.shell.capture(_FIND_SHELL)[1].decode().strip()
        return self._shell

    def _prelude(self) -> str:
        return environment.prelude(
            self.step.description, self.prelude + "\nexport CCACHE_DISABLE=1" * (not self.ccache)
        )

    def _staged(self, script: str, prelude: str, env: dict[str, str]) -> tuple[str, str]:
        """Shell text that prepares for `script`, and the command that runs it. Later variables win."""
        description = self.step.description
        staging = [
            environment.pinned(description, jobs=self.jobs),
            environment.exports(self._host.network.env if description.network else {}),
            environment.users_exports(description.settings.env),
            environment.users_exports(env),
            environment.library_path(self._exposure.library_path),
            environment.exports({name: self.step.secrets[name] for name in description.secrets}),
            environment.write_script(script, prelude=prelude),
        ]
        shell = self._found_shell() or "/bin/sh"
        return "".join(staging), f"{shlex.join(description.settings.entrypoint)} {shell} {SCRIPT_PATH}"
