import pytest

from mmrs.imagery.dates import date_in


@pytest.mark.parametrize(
    ("tags", "text", "is_sure"),
    [
        ({"ACQUISITIONDATETIME": "2024-06-15 10:30:07"}, "2024-06-15 10:30", True),
        ({"NITF_IDATIM": "20240615103007"}, "2024-06-15 10:30", True),
        (
            {"acquired": "2024-06-15T10:30:07.5Z", "TIFFTAG_DATETIME": "2025:01:01"},
            "2024-06-15 10:30",
            True,
        ),
        ({"DATE": "0000-00-00", "TIFFTAG_DATETIME": "2024:06:15 00:00:00"}, "2024-06-15", False),
    ],
)
def test_dates_as_vendors_write_them(tags, text, is_sure):
    assert (str(date_in(tags)), date_in(tags).is_sure) == (text, is_sure)


@pytest.mark.parametrize(
    "tags",
    [
        {"ACQUISITIONDATETIME": "2024-01-10T11:00:00+02:00"},
        {"acquired": "2024-01-09T23:30:00.25-0930"},
        {"ACQUISITION_DATE": "2024-01-10", "ACQUISITION_TIME": "09:00:00"},
        {"DATE_ACQUIRED": "2024-01-10", "SCENE_CENTER_TIME": '"09:00:00.1234560Z"'},
    ],
)
def test_one_instant_is_one_however_it_is_written(tags):
    nine, noon = (date_in({"ACQUIRED": f"2024-01-10T{hour}:00:00Z"}) for hour in ("09", "12"))
    assert not date_in(tags).differs_from(nine) and date_in(tags).differs_from(noon)
    assert str(date_in(tags)) == "2024-01-10 09:00"


def test_an_ambiguous_date_is_none():
    assert date_in({"DATE": "01/02/2024"}) is None


def test_scenes_of_one_pass_are_one_time_and_a_later_pass_is_not():
    first, second, later = (
        date_in({"ACQUIRED": f"2024-06-15T{time}"}) for time in ("10:30:50", "10:31:10", "13:00:00")
    )
    assert not first.differs_from(second) and first.differs_from(later)
