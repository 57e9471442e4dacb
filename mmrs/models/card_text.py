"""A model's card in words."""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from mmrs.datasets.problems import printable
from mmrs.imagery import Imagery
from mmrs.models.card import QUICK_HEAD, ModelCard


def describe_card(card: ModelCard, run: Mapping[str, Any], checked: Sequence[str] = ()) -> str:
    """`run` is the record of its training, and `checked` an exported model's fast forms."""
    seen = "resized whole" if card.mode == "resize" else "read in tiles"
    if card.exported_by:
        seen = "resized whole if they are photos that fit, and else read in tiles"
    height, width = card.input_shape
    rows = {
        "Classes": ", ".join(card.default_classes),
        "On request": describe_optional(card),
        "Boxes": describe_boxes(card),
        "Input": f"{width} x {height} px; images are {seen}",
        **describe_imagery(card.imagery),
        "Objects": card.object_side and f"typically {card.object_side:.0f} input px across",
        "Found to": ", ".join(f"{m:g} m a pixel for {name}" for name, m in card.coarsest.items()),
        "Threshold": describe_thresholds(card, classes=card.classes),
        "With --tta": card.thresholds and describe_thresholds(card, True, card.classes),
        "Counts": card.undercounted
        and f"may be low for {', '.join(card.undercounted)}, whose labels seemed incomplete",
    }
    rows["Fast forms"] = ", ".join(checked)
    rows["Terms"] = describe_terms(card)
    rows |= card.about
    data = run.get("data", {})
    if card.model.get("type") == QUICK_HEAD:
        rows["Trained"] = f"by the quick learner, on {data.get('name')}"
    elif run:
        rows["Trained"] = (
            f"{run.get('config')} on {data.get('name')}, for {run.get('epoch')} of "
            f"{run.get('epochs')} epochs, with seed {run.get('seed')}"
        )
    lines = (printable(f"{name:<12}{text}") for name, text in rows.items() if text)
    return "\n".join(textwrap.fill(line, 100, subsequent_indent=" " * 12) for line in lines)


def describe_optional(card: ModelCard) -> str:
    names = [
        f"{name} (otherwise a {card.kind_of[name]})" if name in card.kind_of else name
        for name in card.optional
    ]
    return f"{', '.join(names)}: name them in --classes" if names else ""


def describe_boxes(card: ModelCard) -> str:
    return f"none; points, learned as {card.point_size:g} m" if card.point_size else card.boxes


def describe_terms(card: ModelCard) -> str:
    origin = [] if card.about else card.origin_notes
    return " ".join([*origin, str(card.terms)]) if card.terms else ""


def describe_imagery(imagery: Imagery) -> dict[str, str]:
    resolution = "unknown"
    if imagery.gsd:
        resolution = f"{imagery.gsd:.3g} m an input pixel"
        if imagery.coarsest_gsd:
            resolution = f"{imagery.gsd:.3g} to {imagery.coarsest_gsd:.3g} m an input pixel"
        resolution += f", from images of {imagery.image_gsd:.3g} m" if imagery.image_gsd else ""
    elif imagery.zoom != 1:
        resolution += f"; images are scaled by {imagery.zoom:.3g}"
    return {
        "Resolution": resolution,
        "Bands": str(imagery.bands or ("red, green, blue" if imagery.is_colour else "grey")),
        "Values": str(imagery.stretch or "8-bit; deeper images get a stretch of their own"),
    }


def describe_thresholds(card: ModelCard, tta: bool = False, classes: Collection[str] = ()) -> str:
    """Of these classes, or of those that are reported by default."""
    by_value: dict[str, list[str]] = {}
    for name, value in zip(card.classes, card.score_thresholds(tta), strict=True):
        if name in (classes or card.default_classes):
            by_value.setdefault(f"{value:.3g}", []).append(name)
    text = "; ".join(f"{value} for {', '.join(names)}" for value, names in by_value.items())
    reason = "" if card.thresholds else ", since the model has none of its own"
    return printable(f"{next(iter(by_value)) if len(by_value) == 1 else text}{reason}")
