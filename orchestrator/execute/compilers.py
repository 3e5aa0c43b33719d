"""A step's compilers: fingerprinted and set up before the build, and observed while it runs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from orchestrator.execute.container import StepContainer
from orchestrator.execute.states import State
from orchestrator.folders import key_of
from orchestrator.plan.keys import Parts, digest
from orchestrator.plan.step import Step
from orchestrator.results.record import Artifact
from orchestrator.results.toolchain import Toolchain


def key_parts(step: Step) -> Parts:
    """What is added to a build."""
    from orchestrator.toolchains.assist import signature

    return {"how samebuild runs compilers": signature(step.description.settings, step.description.vendor)}


class Compilers:
    def __init__(self, container: StepContainer, parent: State | None, image_id: str) -> None:
        self._container = container
        self._files_key = key_of([image_id, parent and parent.name])
        inherited = parent.result.toolchain if parent else None
        self.toolchain: Toolchain | None = inherited and replace(inherited, objects=None)

    @property
    def _probe_key(self) -> str | None:
        """Under which what a probe finds may be remembered."""
        step = self._container.step
        description, activate = step.description, step.description.settings.activate
        if not step.reuse.read or description.volumes or description.devices or description.secrets:
            return None
        source = step.sources.main.record.digest if activate and not activate.startswith("/") else None
        return digest([self._files_key, description.settings, description.vendor, description.pins, source])

    def prepare(self) -> None:
        """Raises UnsupportedError or UnavailableError if they cannot do the job."""
        from orchestrator.toolchains.assist import prepare
        from orchestrator.toolchains.survey import survey

        container, description = self._container, self._container.step.description
        toolchain = survey(container, description.settings, description.vendor, cache_key=self._probe_key)
        assistance = prepare(
            container, toolchain, description.settings, ccache=container.ccache, vendor=description.vendor
        )
        container.prelude = assistance.prelude
        self.toolchain = replace(toolchain, additions=assistance.additions)

    @contextmanager
    def observing(self) -> Iterator[None]:
        """Add the compilers that run meanwhile to those that an earlier step used."""
        from orchestrator.toolchains.observe import observed, watch

        before = self.toolchain
        assert before, "`prepare` comes first, here or in an earlier step"
        with watch(self._container) as watcher:
            yield
        after = observed(self._container, before, watcher, cache_key=self._probe_key)
        used = {compiler.name: compiler for compiler in (*before.used, *after.used)}
        self.toolchain = replace(after, used=[used[name] for name in sorted(used)])

    def look_for_stubs(self, artifacts: Iterable[Artifact], run_folder: Path) -> None:
        from orchestrator.toolchains.traces import holding_stub_paths

        if self.toolchain:
            found = [*self.toolchain.stub_paths_in, *holding_stub_paths(artifacts, run_folder)]
            self.toolchain = replace(self.toolchain, stub_paths_in=found)
