"""When an image was taken, as its metadata says."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

_ACQUIRED = (
    *("acquisitiondatetime", "acquisitiondate", "acquisitiontime", "dateacquired", "acquired"),
    *("sensingtime", "productstarttime", "nitfidatim", "datetime", "date"),
)
_WRITTEN = "tifftagdatetime"
_STAMP = re.compile(r"\s*(\d{4})[-:/]?(\d\d)[-:/]?(\d\d)(?:[T ]?(\d\d):?(\d\d):?(\d\d)?)?")
_ONE_PASS = timedelta(minutes=2)  # a satellite's strip is cut into scenes some seconds apart


class Taken(NamedTuple):
    time: datetime
    has_hour: bool
    is_sure: bool  # TIFF's own date is often only when the file was written

    def __str__(self) -> str:
        return self.time.isoformat(" ", "minutes") if self.has_hour else str(self.time.date())

    def differs_from(self, other: "Taken") -> bool:
        if all(each.has_hour and each.is_sure for each in (self, other)):
            return abs(self.time - other.time) > _ONE_PASS
        return self.time.date() != other.time.date()


def date_in(tags: Mapping[str, str]) -> Taken | None:
    plain = {re.sub("[^a-z]", "", key.lower()): value for key, value in tags.items()}
    for key in (*_ACQUIRED, _WRITTEN):
        if stamp := _STAMP.match(plain.get(key, "")):
            year, month, day, hour, minute, second = map(int, stamp.groups("0"))
            with suppress(ValueError):
                time = datetime(year, month, day, hour, minute, second)
                # Midnight is how a bare date is stored in a field that wants a time.
                return Taken(time, any((hour, minute, second)), key != _WRITTEN)
    return None
