"""Which hosts may run an entry, and which of them should if they have room. Dask picks among those."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.cluster.offers import LastBuild, Offer
from orchestrator.errors import NoDeviceError, UnavailableError
from orchestrator.plan.resolved import ResolvedEntry

_NAMES_SHOWN = 3

Homes = dict[tuple[str, tuple[str, ...]], str]
"""By an entry's name and the hosts that it avoids: where it has run in this command.

It stays there, or `--against` and `bisect` would blame a commit for the difference between two hosts.
"""


@dataclass(frozen=True)
class Choice:
    fit: list[str]
    preferred: list[str]
    reserve: list[str]
    """Those that are used only if no fit one is left."""
    untested_because: str | None = None


def _best(hosts: Iterable[str], merit: Callable[[str], Any]) -> list[str]:
    merits = {host: merit(host) for host in hosts}
    most = max(merits.values())
    return [host for host in merits if merits[host] == most]


def by_reason(reasons: Mapping[str, str | None]) -> str:
    """Hosts with the same reason are named together."""
    hosts: dict[str | None, list[str]] = {}
    for host, reason in sorted(reasons.items()):
        hosts.setdefault(reason, []).append(host)
    return "; ".join(f"{_names(names)}: {reason}" for reason, names in hosts.items())


def _names(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


class Chooser:
    """For the entries of one run, in order of priority. It spreads those that want devices over the idle ones."""

    def __init__(self, homes: Homes) -> None:
        self._homes = homes
        self._promised: Counter[tuple[str, str]] = Counter()

    def choose(self, job: ResolvedEntry, offers: Mapping[str, Offer], builds: Mapping[str, LastBuild]) -> Choice:
        """Raises UnavailableError if no host can build it, or if it is optional and none can test it."""
        entry = job.entry
        able = [host for host, offer in offers.items() if not offer.obstacle]
        reasons = {host: offer.obstacle or offer.no_device for host, offer in offers.items()}
        if not able:
            raise UnavailableError(f"no host can build it ({by_reason(reasons)})")
        able = _best(able, lambda host: (not offers[host].no_device, offers[host].native))
        home = self._homes.get((entry.name, job.avoid_hosts))
        fit = _best(able, lambda host: (host not in job.avoid_hosts, host == home))
        untested_because = f"no host has a fitting device ({by_reason(reasons)})" if offers[fit[0]].no_device else None
        if untested_because and entry.optional and not job.options.strict:
            raise NoDeviceError(untested_because)

        def merit(host: str) -> tuple[bool, ...]:
            spare = offers[host].idle_devices - self._promised[host, entry.vendor]
            build = builds.get(host) if job.options.read_cache else None
            same_source = bool(build and build.source == job.source.record.digest)
            return 0 < entry.device_count <= spare, same_source, bool(build), offers[host].has_image

        preferred = _best(fit, merit)
        if merit(preferred[0])[0]:
            preferred = _best(preferred, lambda host: -self._promised[host, entry.vendor])[:1]
            self._promised[preferred[0], entry.vendor] += entry.device_count
        return Choice(fit, preferred, [host for host in able if host not in fit], untested_because)
