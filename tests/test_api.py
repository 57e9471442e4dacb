"""The public API, as a Python user meets it."""

import base64
import inspect
import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mmrs
from mmrs.cli import build_parser, main
from mmrs.errors import for_caller
from mmrs.geometry import Georeference, Objects


@pytest.fixture(scope="module")
def model(fixtures):
    return fixtures / "format2" / "tuned" / "last.pth"


def test_every_public_name_is_listed_and_on_the_reference_page():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text()
    assert set(mmrs.__all__) <= set(dir(mmrs))
    for name in mmrs.__all__:
        assert getattr(mmrs, name).__doc__ and f"## `mmrs.{name}`" in page


@pytest.mark.parametrize("words", [["train"], ["test", "a.pth"], ["export", "a.pth", "a.onnx"]])
def test_a_function_takes_every_flag_of_its_command(words):
    flags = set(vars(build_parser().parse_args(words))) - {"run", "json", "quick"}
    assert set(inspect.signature(getattr(mmrs, words[0])).parameters) == flags


@pytest.mark.parametrize("kind", [str, Path])
def test_predict_files_takes_one_path(kind, model, scenes, tmp_path):
    folder = kind(scenes / "images" / "val")
    summary = mmrs.predict_files(mmrs.Detector(model), folder, tmp_path / "a.csv", preview=False)
    assert len(summary.images) == 3


def test_a_message_names_keywords_in_python_and_flags_in_the_shell(model, tmp_path, capsys):
    with pytest.raises(mmrs.UserError, match=r'^`gsd` sets .* with `mode="resize"`\.$'):
        mmrs.Detector(model, gsd=1, mode="resize")
    words = [model, tmp_path, "--out", tmp_path / "a.csv", "--gsd", 1, "--mode", "resize"]
    assert main(["predict", *map(str, words)]) == 1
    assert "--gsd sets the scale of tiles, so it cannot go with --mode" in capsys.readouterr().err


def test_paths_commands_and_other_tools_flags_stay_as_they_are():
    text = "a--gsd.tif, b/--range, pip install --no-deps, `mmrs train --weights`"
    assert for_caller(text) == text


def test_a_prediction_is_indexed_as_an_array_is():
    objects = Objects.of(np.arange(12).reshape(3, 4), [1, 0, 1], [0.9, 0.5, 0.3])
    areas = np.array(["x", "y", "z"], object)
    found = mmrs.Prediction(objects, ("a", "<b>"), "s", Georeference(20, 20), areas=areas)
    assert found.counts == {"<b>": 2, "a": 1}
    masks = found.labels == 1, found.names == "<b>", found.areas != "y"
    for selection in (*masks, [0, 2], slice(None, None, 2)):
        kept = found[selection]
        assert (kept.names.tolist(), kept.areas.tolist()) == (["<b>"] * 2, ["x", "z"])
        assert kept.boxes[:, 0].tolist() == [0, 8]
    assert [each.names.tolist() for each in found] == [["<b>"], ["a"], ["<b>"]]
    assert len(found[found.scores > 1]) == len(found[[]]) == 0
    assert "<td>&lt;b&gt;<td>2" in found._repr_html_()


def test_a_notebook_shows_the_picture(model, scenes):
    found = mmrs.Detector(model)(next((scenes / "images" / "val").iterdir()))
    (encoded,) = re.findall('base64,(.*)"', found._repr_html_())
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))), float)
    assert np.abs(shown - np.asarray(found.plot())).mean() < 3
