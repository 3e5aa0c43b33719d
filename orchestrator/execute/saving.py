"""Turning a building step's container into a state."""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from orchestrator.errors import UnavailableError
from orchestrator.execute import additions, states
from orchestrator.execute.container import StepContainer
from orchestrator.execute.host import Host
from orchestrator.execute.phases import Phases
from orchestrator.execute.states import State
from orchestrator.execute.usage import Usage, Watch
from orchestrator.folders import key_of
from orchestrator.plan.keys import Parts, step_key
from orchestrator.plan.step import SOURCE_STEP, Step
from orchestrator.results.masking import SHORTEST_SOUGHT, Masker, SecretFinder
from orchestrator.results.record import EntryResult
from orchestrator.store.blobs import BLOCK_BYTES
from orchestrator.store.items import Label


def series_of(step: Step) -> str:
    """The same for one step of one entry from run to run."""
    return key_of([str(step.matrix_file), step.entry, step.name])[:24]


class Saver:
    """Follows a container from before its first script, to know afterwards what it read and what it added."""

    def __init__(self, container: StepContainer, parent: State | None, host: Host) -> None:
        self._container, self._step, self._parent, self._host = container, container.step, parent, host
        description = self._step.description
        self._secrets = {name: self._step.secrets[name] for name in description.secrets}
        texts = [*(script.text for script in description.scripts), *description.settings.env.values()]
        texts += [description.settings.activate, *(host.network.env.values() if description.network else ())]
        self._urls = [text for text in texts if "@" in text and Masker(urls=[text])] if description.scripts else []
        self._before: additions.Inventory | None = None
        self._watch: Watch | None = None
        self._added_files = 0

    @contextmanager
    def following(self) -> Iterator[None]:
        container = self._container
        with ExitStack() as stack:
            if self._step.name == "setup" or self._secrets or self._urls:
                with suppress(UnavailableError):
                    self._before = stack.enter_context(additions.inventory(container.container))
            if self._step.name != SOURCE_STEP:
                self._watch = stack.enter_context(closing(Watch(container.container, container.visible_files)))
            yield

    def save(self, parts: Parts, engine: str, phases: Phases, result: EntryResult) -> State:
        """`result` holds what a step that reuses the state is to report."""
        step, parent, container = self._step, self._parent, self._container
        usage = self._usage()
        container.tidy()
        content, holds_secret = self._examine()
        holds_secret |= bool(parent and parent.holds_secret)
        key = step_key(parts, step.sources.files, usage.opened if usage else None)
        if step.name == SOURCE_STEP:  # it adds nothing that later keys do not hold themselves
            name = parent.name if parent else ""
        elif step.name == "setup":
            name = content or uuid.uuid4().hex
        else:
            name = key
        # A setup's name tells all that it saw, where a key does not.
        follows_lasting = not parent or parent.lasting or parent.parts["the step"] == "setup"
        lasting = step.reuse.write and follows_lasting and not (step.reuse.obstacle or holds_secret or phases.failures)
        item = states.new_item(parts)
        # A daemon counts bytes, where the disk gives each file whole blocks.
        slack_bytes = 0 if engine == "embedded" else BLOCK_BYTES * max(self._added_files, container.count_new_files())
        saved = container.container.save(item.folder)
        state = State(
            name=name,
            key="" if phases.failures else key,
            parts=parts,
            files=dict(container.files),
            opened=sorted(usage.opened) if usage else None,
            written=sorted(usage.written) if usage else None,
            engine=engine,
            image=saved.image,
            host=self._host.name,
            made_at=time.time(),
            prelude=container.prelude,
            holds_secret=holds_secret,
            lasting=lasting,
            item=item,
        )
        label = Label(
            size_bytes=saved.size_bytes + slack_bytes,
            needs=parent.item.name if parent else None,
            series=series_of(step),
            only_for=None if lasting else self._host.run,
            image=saved.image if saved.in_daemon else None,
        )
        return states.keep(state, result, phases.run_folder / phases.entry_folder, label)

    def _usage(self) -> Usage | None:
        """Without the parent's record, it is unknown which source files are still the source's."""
        usage = self._watch.usage() if self._watch else Usage(set(), set())
        if not usage or not self._parent:
            return usage
        written = self._parent.written
        return None if written is None else Usage(usage.opened, usage.written.union(written))

    def _examine(self) -> tuple[str | None, bool]:
        """The digest of what was added, and whether that may hold a secret. Where it cannot be searched, it may."""
        sought = bool(self._secrets or self._urls)
        if self._before:
            finder = SecretFinder(self._secrets, urls=self._urls)
            with suppress(UnavailableError):
                found = additions.additions(self._container.container, self._before)
                self._added_files = len(found.added)
                content = additions.content_digest(self._container.container, found, finder)
                too_short = any(len(value) < SHORTEST_SOUGHT for value in self._secrets.values())
                return content, bool(finder.found) or too_short
        return None, sought
