"""`samebuild doctor --probe`: lease a card, and try it in an entry's image without building anything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from orchestrator import __version__
from orchestrator.devices.lease import ensure_possible
from orchestrator.devices.transcript import anonymize, transcript
from orchestrator.errors import CancelledError, SamebuildError, UsageError
from orchestrator.execute.cards import Launcher, Stage, device_request
from orchestrator.execute.executor import masker_of
from orchestrator.execute.host import Host
from orchestrator.matrix.entry import Entry
from orchestrator.matrix.load import Matrix
from orchestrator.plan.options import Options
from orchestrator.plan.planning import plan_shell
from orchestrator.plan.step import Step
from orchestrator.scratch import scratch_folder
from orchestrator.workflows.checkout import Checkout
from orchestrator.workflows.doctor import Finding
from orchestrator.workflows.interrupts import on_interrupt
from orchestrator.workflows.recording import Session

_WAIT_SECONDS = 5
_FIRST_SUBJECTS = ("engine", "listing", "image")
_ADVICE = {
    "listing": "Override `listings`, `tool_folders` or `archs` in {}, or list the cards yourself with its `list`.",
    Stage.LEASE: "If nothing uses the card, raise `idle` in {}.",
    Stage.EXPOSURE: "Override `nodes` or `methods` in {}.",
    Stage.CONTAINER: "Check the entry's limits and privileges, or override `nodes.mounts` or `methods` in {}.",
    Stage.COUNT: "Override `activate`, `nodes` or `count_call` in {}, or count the cards yourself with its `count`.",
}


@dataclass(frozen=True)
class Probe:
    entry: str
    findings: list[Finding]
    """Up to the first that failed."""
    advice: str | None
    transcript: str
    """For a bug report."""

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)


def probe(matrix: Matrix, entries: Sequence[Entry], session: Session, *, devices: Sequence[str] = ()) -> list[Probe]:
    """Of those entries that have `gpu`. Raises UsageError if there is none."""
    if not (wanted := [entry for entry in entries if entry.device_count]):
        raise UsageError("--probe tries a card, and no selected entry has `gpu`")
    with on_interrupt(session.cancel.set), scratch_folder() as folder:
        checkout, options = Checkout(matrix, matrix.folder / "reports"), Options(strict=True, devices=devices)
        with Host(folder, cancel=session.cancel, observer=session.observer) as host:
            resolved = (checkout.resolve(entry, options) for entry in wanted)
            steps = (plan_shell(each, built=True, devices=True, network=False)[1] for each in resolved)
            return [_probe(_on_one_card(step), host) for step in steps]


def _on_one_card(step: Step) -> Step:
    gpu = step.gpu.model_copy(update={"wait": min(step.gpu.wait, _WAIT_SECONDS)})
    return replace(step, description=replace(step.description, devices=1, secrets=()), gpu=gpu)


def _probe(step: Step, host: Host) -> Probe:
    vendor, masker = step.description.vendor, masker_of(step, host)
    claim = host.capacity.claim(cpus=None, memory_bytes=None)
    launcher = Launcher(step, host, claim, lambda activity: host.observer.doing(step.entry, activity))
    found: dict[str, str] = {}
    failed = None
    try:
        _try(step, host, launcher, found)
        found |= _stages(launcher)
    except SamebuildError as error:
        if host.cancel.is_set():
            raise CancelledError("interrupted") from None
        failed = launcher.stage or _FIRST_SUBJECTS[len(found)]
        found |= dict(takewhile(lambda stage: stage[0] != failed, _stages(launcher))) | {failed: str(error)}
    finally:
        claim.finish()
    sections = [
        transcript(vendor, folder=step.matrix_file.parent),
        f"## container\n{launcher.count_output.strip()}".rstrip(),
        f"## probe by samebuild {__version__}",
        *(f"{subject}: {detail}" for subject, detail in found.items()),
    ]
    return Probe(
        step.entry,
        [Finding(subject, subject != failed, masker.text(detail), True) for subject, detail in found.items()],
        _ADVICE[failed].format(f"vendors.{vendor.name}") if failed in _ADVICE else None,
        anonymize(masker.text("\n".join(sections))),
    )


def _try(step: Step, host: Host, launcher: Launcher, found: dict[str, str]) -> None:
    """The listing comes before the image, which may take long to pull."""
    engine = host.engine(step.image)
    found["engine"] = engine.traits.description
    cards = ensure_possible(device_request(step))
    kinds = dict.fromkeys(f"{card.model or 'unknown model'}, {card.arch or 'unknown arch'}" for card in cards)
    found["listing"] = f"{len(cards)} fitting: {'; '.join(kinds)}"
    image = host.image(step).future.result()
    found["image"] = step.description.settings.image_name
    with launcher.container(engine, image.id, None):
        pass


def _stages(launcher: Launcher) -> Iterator[tuple[str, str]]:
    """What the launcher has to show for each, as far as it got."""
    if not (lease := launcher.lease):
        return
    yield Stage.LEASE, "; ".join([*lease.devices, *(f"passed over {each}" for each in lease.passed_over)])
    if not (exposure := launcher.exposure):
        return
    given = [*(node.target for node in exposure.nodes), *exposure.cdi_devices, *filter(None, [exposure.runtime])]
    yield Stage.EXPOSURE, f"by {exposure.method}: {' '.join(given)}"
    yield Stage.CONTAINER, f"driver mounts: {len(exposure.mounts)}; granted: {'; '.join(launcher.granted) or 'nothing'}"
    yield Stage.COUNT, f"1, by {lease.count_proof}"
