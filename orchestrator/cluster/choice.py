"""Which hosts may run each step of an entry, and which of them should. Dask picks among those."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from orchestrator.cluster.fitness import Assessment, Fit, Need, build_mark
from orchestrator.cluster.link import Peer
from orchestrator.errors import NoDeviceError, UnavailableError
from orchestrator.plan.planning import Plan
from orchestrator.plan.step import Step

_NAMES_SHOWN = 3


def by_reason(reasons: Mapping[Peer, str]) -> str:
    """Hosts with the same reason are named together."""
    hosts: dict[str, list[str]] = {}
    for peer in sorted(reasons, key=lambda peer: peer.name):
        hosts.setdefault(reasons[peer], []).append(peer.name)
    return "; ".join(f"{_listed(names)}: {reason}" for reason, names in hosts.items())


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _best(peers: Collection[Peer], merit: Callable[[Peer], Any]) -> list[Peer]:
    merits = {peer: merit(peer) for peer in peers}
    most = max(merits.values(), default=None)
    return [peer for peer in peers if merits[peer] == most]


@dataclass(frozen=True, kw_only=True)
class Choice:
    """For the hosts as they are at one moment. Only `able` may leave none: each later rule keeps the best there are."""

    plan: Plan
    hosts: Mapping[Peer, Assessment]
    avoided: Collection[str] = ()
    home: str | None = None
    """Where the entry was built earlier in this command. Built elsewhere, a commit would be blamed for a host."""
    only: Peer | None = None
    """Where every step is to run, since the build could not be moved there."""
    spare_cards: bool = True
    """Whether the build keeps off the hosts that have cards."""
    wary: bool = False
    """Whether a host has turned out to lack what the entry needs, which may be the image."""

    def _fit(self, peer: Peer, step: Step) -> Fit:
        return self.hosts[peer].fits[Need.of(step)]

    def able(self, step: Step) -> list[Peer]:
        need = Need.of(step)
        return [
            peer for peer, host in self.hosts.items() if not (host.fits[need].obstacle or host.fits[need].no_device)
        ]

    def refusal(self, step: Step) -> UnavailableError:
        """For a step that no host is able to run."""
        fits = {peer: self._fit(peer, step) for peer in self.hosts}
        reasons = by_reason({peer: fit.obstacle or fit.no_device or "" for peer, fit in fits.items()})
        if step.description.is_test and not all(fit.obstacle for fit in fits.values()):
            return NoDeviceError(f"no host has a fitting device ({reasons})")
        return UnavailableError(f"no host can {'test' if step.description.is_test else 'build'} it ({reasons})")

    @cached_property
    def builders(self) -> list[Peer]:
        """Those that may take the first step. The other building steps follow it."""
        building = self.plan.building
        able = Counter(peer for step in building for peer in self.able(step))
        testers = [{self.hosts[peer].machine for peer in self.able(shards[0])} for shards in self.plan.testing]

        def merit(peer: Peer) -> tuple[object, ...]:
            host, fit = self.hosts[peer], self._fit(peer, building[-1])
            suits = able[peer], sum(host.machine in machines for machines in testers), fit.native, fit.compilers
            wanted = self.wary and fit.has_image, peer.name not in self.avoided, peer.name == self.home
            return peer == self.only, *suits, *wanted, self.spare_cards and not host.has_cards

        return _best(self.able(building[0]), merit)

    def wish(self, step: Step, builder: Peer | None) -> dict[str, Any]:
        """As the scheduler reads it. `builder` is where the first step has begun, if it has."""
        description, is_first = step.description, step is self.plan.building[0]
        machine = self.hosts[builder].machine if builder and builder in self.hosts else None
        runs_the_build = description.is_test or any(script.phase == "load" for script in description.scripts)

        def merit(peer: Peer) -> tuple[bool, ...]:
            has_driver = runs_the_build and self._fit(peer, step).has_driver
            return peer == self.only, self.hosts[peer].machine == machine, has_driver

        def rank(peer: Peer) -> tuple[bool, ...]:
            host = self.hosts[peer]
            is_warm = is_first and step.reuse.read and build_mark(step.entry, step.image) in host.built
            return host.has_cards, not is_warm, not self._fit(peer, step).has_image

        peers = self.builders if is_first else _best(self.able(step), merit)
        stays = not (description.is_test and (description.devices or step.shard is not None))
        return {"workers": {peer.id: rank(peer) for peer in peers}, "stays": stays}
