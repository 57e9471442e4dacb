"""The findings of `mmrs data check` as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmrs.datasets.anchors import MATCH_RATIO
from mmrs.datasets.problems import printable
from mmrs.text import first_few, format_table

BAR_WIDTH = 24
EXAMPLES = 5


def format_findings(found: Mapping[str, Any]) -> str:
    splits = found["splits"]
    roles = "; ".join(f"{role}: {' + '.join(s) or 'none'}" for role, s in found["roles"].items())
    lines = [
        f"{found['name']} ({found['format']}): {found['images']:,} images, "
        f"{found['boxes']:,} boxes, {len(found['classes']):,} classes",
        f"Roles of the splits  {roles}",
        "",
    ]
    rows = [["", *splits, "all", ""]]
    for key in ("images", "boxes"):
        rows.append([key, *(f"{part[key]:,}" for part in (*splits.values(), found)), ""])
    for name, count in found["classes"].items():
        counts = (f"{part['classes'][name]:,}" for part in (*splits.values(), found))
        rows.append([f"  {name}", *counts, _bar(count, found["classes"])])
    lines.append(format_table(rows, (0, len(splits) + 2)))

    if found["boxes"]:
        spread = "{min:g} to {max:g} px, median {median:g}".format_map
        lines += [
            "",
            f"Images' long side: {spread(found['image_sides'])}",
            f"Objects in an image: up to {found['most_objects_in_an_image']:,}; "
            f"{found['background_images']:,} images have none",
            f"Box side (root of the area): {spread(found['box_sides'])}",
        ]
        sizes = found["box_sizes"]
        rows = [[f"  {name}", f"{count:,}", _bar(count, sizes)] for name, count in sizes.items()]
        lines.append(format_table(rows, (0, 2)))
    if "anchors" in found:
        lines += ["", format_anchors(found)]
    if "identical_across_splits" in found:
        lines.append("")
        lines += _identical(
            "across splits, which flatters scores", found["identical_across_splits"]
        )
        lines += _identical("within a split", found["identical_within_a_split"])
        leaks = ["{image} ({split}) and {trained}: {how}".format(**leak) for leak in found["leaks"]]
        lines.append(f"Held-out images that leak, by showing ground in training: {len(leaks):,}")
        lines += _examples(leaks)
    if found["notes"]:
        lines += ["", "Notes:", *(f"  {note}" for note in found["notes"])]
    if found["sheet"]:
        lines += ["", f"Contact sheet: {found['sheet']}"]
    return "\n".join(lines)


def format_anchors(found: Mapping[str, Any]) -> str:
    lines = [
        f"Mode: {found['mode']} at {found['img_scale']} px ({found['mode_reason']})",
        f"Anchors at {found['img_scale']} px, from {found['training_boxes']:,} training boxes:",
        *("  " + "  ".join(f"{w:.1f}x{h:.1f}" for w, h in level) for level in found["anchors"]),
        f"Labels that no anchor matches within {MATCH_RATIO:g}x: {found['unmatched']:,}",
    ]
    return "\n".join(lines + _examples(found["unmatched_images"]))


def _identical(where: str, groups: Sequence[Sequence[Mapping[str, str]]]) -> list[str]:
    described = [
        " = ".join(f"{member['image']} ({member['split']})" for member in group[:EXAMPLES])
        for group in groups
    ]
    return [f"Sets of identical images {where}: {len(groups):,}", *_examples(described)]


def _examples(items: Sequence[str]) -> list[str]:
    return first_few([f"  {printable(i)}" for i in items], EXAMPLES, "\n", "\n  ").splitlines()


def _bar(count: int, counts: Mapping[str, int]) -> str:
    return "#" * max(1, round(BAR_WIDTH * count / max(counts.values()))) if count else ""
