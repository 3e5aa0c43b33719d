"""Where and when a build ran. Between two runs, only these paths and times are stamps."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo

_DAY_SECONDS = 86400
_SLACK_SECONDS = 2
_POSIX_ZONE = re.compile(r"(?:[A-Za-z]{3,}|<[^>]*>)([+-]?)([0-9]{1,2})(?::([0-9]{2}))?")


@dataclass(frozen=True, kw_only=True)
class BuildOrigin:
    source_path: str
    periods: tuple[tuple[float, float], ...]
    """From and to, in seconds since 1970. SOURCE_DATE_EPOCH is a period of no length."""
    time_zone: str = "UTC"
    """As the variable TZ spells it."""

    def had_time(self, first: datetime, last: datetime, *, any_day: bool = False) -> bool:
        """Whether the build's clock, in UTC or its own zone, showed a time between these two, which have no zone."""
        for start, end in self.periods:
            slack = _SLACK_SECONDS if end > start else 0
            for zone in (UTC, _zone(self.time_zone)):
                shift = (datetime.fromtimestamp(start, zone).utcoffset() or timedelta()).total_seconds()
                earliest, latest = (moment.replace(tzinfo=UTC).timestamp() - shift for moment in (first, last))
                if any_day and (earliest - start + slack) % _DAY_SECONDS <= end - start + 2 * slack:
                    return True
                if earliest <= end + slack and start - slack <= latest:
                    return True
        return False


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    if (rule := _POSIX_ZONE.fullmatch(name)) and int(rule[2]) < 23:
        # POSIX counts westwards.
        return timezone(timedelta(hours=int(rule[2]), minutes=int(rule[3] or 0)) * (1 if rule[1] == "-" else -1))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return UTC
