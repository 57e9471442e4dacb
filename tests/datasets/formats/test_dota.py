import pytest

from mmrs.datasets import read_dataset


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace(" ", "\t"),
        lambda text: text.split("\n", 2)[2],
        lambda text: text.split("\n", 2)[2].replace(" 0\n", "\n"),
        lambda text: text.replace(" 0\n", " 1\n"),
    ],
)
def test_objects_are_the_envelopes_of_their_corners(sample, tmp_path, save):
    sample.classes = ["small-vehicle", "storage tank", "飛行機"]
    for file in sample.dota(tmp_path).glob("*/labelTxt/*"):
        sample.write(file, save(file.read_text("utf-8")))
    data = read_dataset(tmp_path)
    sample.check(data)
    assert data.format == "dota"


def test_the_unlabelled_test_images_are_not_scored(sample, tmp_path):
    del sample.splits["test"]
    sample.image(sample.dota(tmp_path) / "test/images/f.png")
    data = read_dataset(tmp_path)
    sample.check(data)
    assert data.roles.test == ("val",)
    assert "labelled: 1 (test/images/f.png)" in data.notes[-1]


def test_two_spellings_of_a_class_are_pointed_out(sample, tmp_path):
    sample.classes = ["small-vehicle", "Small vehicle", "ship"]
    assert "['Small vehicle', 'small-vehicle']" in read_dataset(sample.dota(tmp_path)).notes[0]


def test_bad_lines_are_named(sample, tmp_path, refusal):
    text = "gsd:null\n1 2 3 4 car 0\n1,500 2 9 2 9 9 1 9 car 0"
    sample.write(sample.dota(tmp_path) / "val/labelTxt/d.txt", text)
    message = refusal(tmp_path)
    assert "d.txt, line 2: 6 values" in message
    assert "d.txt, line 3: '1,500'" in message
