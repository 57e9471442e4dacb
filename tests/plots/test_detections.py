import warnings
from pathlib import Path

import numpy as np
from matplotlib.ft2font import FT2Font
from PIL import Image

from mmrs.geometry import Objects
from mmrs.plots import fonts
from mmrs.plots.canvas import USUAL_FONT
from mmrs.plots.colours import class_colour
from mmrs.plots.detections import draw_boxes, save_sheet
from mmrs.plots.scores import plot_confusion


def test_a_box_is_outlined_in_its_colour_and_the_object_stays_visible():
    image = np.zeros((100, 120, 3), np.uint8)
    drawn = draw_boxes(image, Objects.of([[40, 50, 48, 56]], 1, 0.9), ["car", "корабль $x^$"])
    assert drawn.shape == image.shape
    assert not image.any()
    assert not drawn[50:56, 40:48].any()
    assert tuple(drawn[53, 39]) == tuple(drawn[53, 48]) == tuple(drawn[56, 44]) == class_colour(1)


def test_captions_leave_a_crowd_visible():
    corners = np.array(
        [[x, y, x + 6, y + 6] for x in range(20, 200, 10) for y in range(20, 200, 10)]
    )
    drawn = draw_boxes(np.zeros((220, 220, 3), np.uint8), Objects.of(corners), ["car"])
    assert not any(drawn[y1:y2, x1:x2].any() for x1, y1, x2, y2 in corners)


def test_no_boxes_change_nothing():
    image = np.full((8, 8, 3), 7, np.uint8)
    assert (draw_boxes(image, Objects.of(), ["car"]) == image).all()


def test_a_sheet_holds_every_image(tmp_path):
    save_sheet([np.full((10 + n, 20, 3), n, np.uint8) for n in range(5)], tmp_path / "sheet.png")
    values, counts = np.unique(
        np.array(Image.open(tmp_path / "sheet.png"))[..., 0], return_counts=True
    )
    assert values.tolist() == [0, 1, 2, 3, 4, 255]
    assert counts[:5].tolist() == [(10 + n) * 20 for n in range(5)]


def test_names_that_no_font_has_are_told_apart(monkeypatch, tmp_path):
    monkeypatch.setattr(fonts, "_system_fonts", list)
    fonts._best_font.cache_clear()
    image, box = np.zeros((100, 200, 3), np.uint8), Objects.of([[40, 50, 48, 56]])
    assert (draw_boxes(image, box, ["飞机"]) != draw_boxes(image, box, ["船舶"])).any()
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # matplotlib warns of each square that it draws
        plot_confusion(np.eye(3, dtype=int), ["飞机", "船舶"], tmp_path / "a.svg", "飞机")
    assert (tmp_path / "a.svg").read_text().count("[98DE][673A]") == 3
    fonts._best_font.cache_clear()


def test_a_font_of_the_system_fills_the_gap(monkeypatch):
    other, text = str(Path(USUAL_FONT).with_name("STIXGeneral.ttf")), "の"
    monkeypatch.setattr(fonts, "_system_fonts", lambda: [other])
    fonts._best_font.cache_clear()
    assert fonts.legible(text) == (other, text)
    assert fonts.legible("é", USUAL_FONT) == (USUAL_FONT, "é")
    fonts._best_font.cache_clear()


def test_a_font_is_found_to_lack_what_its_character_map_lacks():
    letters = frozenset("éŁдλשبの飞ก…")
    font = FT2Font((best := fonts._best_font(letters, None))[0])
    assert best[1] == {c for c in letters if not font.get_char_index(ord(c))}
    assert not best[1] & set("éŁдλ")
