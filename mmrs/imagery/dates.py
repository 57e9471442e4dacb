"""When an image was taken, as its metadata says."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

_ACQUIRED = (
    *("acquisitiondatetime", "acquisitiondate", "acquisitiontime", "dateacquired", "acquired"),
    *("sensingtime", "productstarttime", "nitfidatim", "datetime", "date"),
)
_WRITTEN = "tifftagdatetime"
_CLOCKS = ("acquisitiontime", "timeacquired", "scenecentertime", "sensingtime", "time")
_CLOCK = r"(\d\d):?(\d\d):?(\d\d)?(?:\.\d+)?\s*(?:UTC|GMT)?(?:([+-])(\d\d):?(\d\d)?)?"
_STAMP = re.compile(rf"[\s\"]*(\d{{4}})[-:/]?(\d\d)[-:/]?(\d\d)(?:[T ]?{_CLOCK})?")
_ONE_PASS = timedelta(minutes=2)  # a satellite's strip is cut into scenes some seconds apart


class AcquisitionTime(NamedTuple):
    time: datetime  # in the zone that was stated, or else in UTC
    has_hour: bool
    is_sure: bool  # TIFF's own date is often only when the file was written

    def __str__(self) -> str:
        utc = self.time.astimezone(UTC)
        return f"{utc:%Y-%m-%d %H:%M}" if self.has_hour else str(self.time.date())

    @property
    def is_instant(self) -> bool:
        return self.has_hour and self.is_sure

    def differs_from(self, other: "AcquisitionTime") -> bool:
        if self.is_instant and other.is_instant:
            return abs(self.time - other.time) > _ONE_PASS
        return self.time.date() != other.time.date()


def date_in(tags: Mapping[str, str]) -> AcquisitionTime | None:
    plain = {re.sub("[^a-z]", "", key.lower()): value for key, value in tags.items()}
    clocks = [plain[key].strip(' "') for key in _CLOCKS if key in plain]
    for key in (*_ACQUIRED, _WRITTEN):
        if stamp := _STAMP.match(plain.get(key, "")):
            # The time of day may have a tag of its own.
            if key != _WRITTEN:
                for clock in clocks:
                    if not stamp[4] and re.fullmatch(f"{_CLOCK}Z?", clock):
                        stamp = _STAMP.match(f"{stamp[0]}T{clock}") or stamp
            with suppress(ValueError):
                return _taken(stamp, key != _WRITTEN)
    return None


def _taken(stamp: re.Match, is_sure: bool) -> AcquisitionTime:
    *numbers, sign, hours, minutes = stamp.groups("0")
    year, month, day, hour, minute, second = map(int, numbers)
    ahead = timedelta(hours=int(hours), minutes=int(minutes))
    zone = timezone(-ahead if sign == "-" else ahead)
    # Midnight is how a bare date is stored in a field that wants a time.
    has_hour = any((hour, minute, second, ahead))
    return AcquisitionTime(
        datetime(year, month, day, hour, minute, second, tzinfo=zone), has_hour, is_sure
    )
