"""`overhead`, the model that ships with mmrs."""

from pathlib import Path

NAME = "overhead"
FILE = Path(__file__).with_name("overhead.pth")
CONFIGS = ("overhead", "overhead_distilled")
TERMS = (
    "It was trained on a sample of SIMD (Haroon, Shahzad and Fraz, 2020), whose Google Earth "
    "imagery has no stated licence, so it and the models made from it are for research use."
)
LIMITS = (
    "It learned from 449 colour images of airports, harbours and streets. Vehicles, aircraft and "
    "boats of 6 to 200 px are found far better than their kinds are told apart. In satellite "
    "scenes of 0.5 m it finds most aircraft, but few cars. On other aerial images it may miss half "
    "the cars. Its ground resolution is estimated from the length of cars."
)


def located(model: str | Path) -> Path:
    """The file that a model's name stands for. One of your own by that name comes first."""
    return FILE if str(model) == NAME and not Path(model).is_file() else Path(model)


def origin_note(started_from: str | None) -> list[str]:
    """What goes with any figure of a model that descends from the starter."""
    return (
        [f"These weights descend from the starter model, {NAME}."] if started_from == NAME else []
    )
