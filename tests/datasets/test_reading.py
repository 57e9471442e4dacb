import os
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image

from mmrs.datasets import limits, read_dataset
from mmrs.errors import UserError
from mmrs.imagery import read_image

FORMATS = ["yolo", "coco", "voc", "dota"]


def snapshot(root):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in root.rglob("*")}


@pytest.mark.parametrize("format", FORMATS)
def test_stray_files_other_scripts_and_upper_case_change_nothing(sample, tmp_path, format):
    sample.classes = ["bateau à voile", "автомобиль", "飛行機"]
    root = getattr(sample, format)(tmp_path / "мои снимки [2024]")
    for file in [f for f in root.rglob("*") if f.is_file()]:
        sample.write(file.with_name(f"._{file.name}"), b"\0\5\26\7")
        sample.write(file.with_name("Thumbs.db"), b"\xd0\xcf")
        sample.write(root / "__MACOSX" / file.name, b"\0")
        sample.write(file.parent / ".ipynb_checkpoints" / file.name, file.read_bytes())
        file.rename(file.with_suffix(file.suffix.upper()))
    sample.write(root / "README.txt", "Labelled in 2024")
    (root / "loop").symlink_to(root)
    before = snapshot(root)
    data = read_dataset(root)
    sample.check(data)
    assert (data.format, data.notes) == (format, [])
    assert snapshot(root) == before


@pytest.mark.parametrize("format", FORMATS)
def test_names_with_spaces_dots_and_accents(sample, tmp_path, format):
    name = "île de Ré v1.2"
    sample.objects[name] = sample.objects.pop("a")
    sample.splits["train"][0] = name
    getattr(sample, format)(tmp_path)
    sample.check(read_dataset(tmp_path))

    # macOS stores accents apart from their letters.
    for image in [*tmp_path.rglob("*2.jpg"), *tmp_path.rglob("*2.png")]:
        image.rename(image.with_name(unicodedata.normalize("NFD", image.name)))
    assert sum(len(record.boxes) for record in read_dataset(tmp_path).splits["train"]) == 9


def test_grey_rgba_and_16_bit_images(sample, tmp_path):
    sample.dota(tmp_path)
    for stem, mode in zip("abc", ("L", "RGBA", "I;16"), strict=True):
        Image.new(mode, (80, 64)).save(tmp_path / f"train/images/{stem}.png")
    sample.check(read_dataset(tmp_path))


def test_labels_refer_to_the_upright_image(sample, tmp_path, refusal):
    exif = Image.Exif()
    exif[274] = 6
    for root in (sample.yolo(tmp_path / "yolo"), sample.coco(tmp_path / "coco")):
        image = sample.image(root / "images/train/a.jpg", (64, 80), exif=exif)
        sample.check(read_dataset(root))
        assert read_image(image).shape == (64, 80, 3)

    sample.image(image, (80, 64), exif=exif)
    message = refusal(root)
    assert "after any EXIF rotation" in message
    assert "a.jpg: it is 64 x 80, and annotations/train.json says 80 x 64" in message


def test_every_problem_is_reported_together(sample, tmp_path, refusal):
    sample.yolo(tmp_path, "images", "labels")
    sample.write(
        tmp_path / "train.txt", "images/a.jpg\nimages/b.jpg\nimages/gone.jpg\nimages/c.jpg"
    )
    sample.write(tmp_path / "val.txt", "images/d.jpg\nimages/e.jpg")
    sample.write(tmp_path / "labels/a.txt", "0 x .5 .1 .1\n7 .5 .5 .1 .1")
    sample.write(tmp_path / "labels/b.txt", "# côte".encode("cp1252"))
    sample.write(tmp_path / "images/d.jpg", (tmp_path / "images/d.jpg").read_bytes()[:-500])
    sample.write(tmp_path / "images/e.jpg", "")
    message = refusal(tmp_path)
    for place in ("a.txt, line 1", "a.txt, line 2", "b.txt, line 1", "train.txt, line 3"):
        assert place in message
    assert message.count("truncated") == 2


def test_nothing_is_dropped_or_clipped_without_being_counted(sample, tmp_path):
    sample.yolo(tmp_path)
    lines = "0 .95 .5 .2 .25\n0 .5 .5 0 .1\n0 1.3 .5 .1 .1\n0 .05 .5 .100001 .25"
    sample.write(tmp_path / "labels/train/a.txt", lines)
    sample.write(tmp_path / "labels/train/b.txt", "")
    sample.write(tmp_path / "labels/train/orphan.txt", sample.yolo_text("a"))
    (tmp_path / "labels/train/c.txt").unlink()
    sample.image(tmp_path / "previews/x.jpg")
    data = read_dataset(tmp_path)
    a, b, c = data.splits["train"]
    np.testing.assert_allclose(a.boxes, [[68, 24, 80, 40], [0, 24, 8, 40]], atol=1e-3)
    assert b.boxes.shape == c.boxes.shape == (0, 4)
    assert sorted(data.notes) == [
        "Boxes clipped to their image: 1 (labels/train/a.txt, line 1).",
        "Boxes dropped for having no width or height: 1 (labels/train/a.txt, line 2).",
        "Boxes dropped for lying outside their image: 1 (labels/train/a.txt, line 3).",
        "Images left out because nothing in their folder is labelled: 1 (previews/x.jpg).",
        "Images with no label file, taken as background: 1 (images/train/c.jpg).",
        "Label files left out because they have no image: 1 (labels/train/orphan.txt).",
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_dataset_with_no_usable_box_is_refused(sample, tmp_path, refusal, format):
    sample.objects = {stem: [] for stem in sample.objects}
    assert "no usable box" in refusal(getattr(sample, format)(tmp_path))


def test_sequences_that_count_alike_keep_their_own_labels(sample, tmp_path):
    for stem in "abc":
        sample.image(tmp_path / "images" / stem / "001.jpg")
        sample.write(tmp_path / "labels" / stem / "001.txt", sample.yolo_text(stem))
    sample.write(tmp_path / "labels/gone/001.txt", sample.yolo_text("d"))
    data = read_dataset(tmp_path)
    for record in data.records("train") + data.records("val"):
        boxes = [box for _, box in sample.objects[record.path.parent.name]]
        np.testing.assert_allclose(record.boxes, boxes)


def test_two_images_for_one_label_file_are_refused(sample, tmp_path, refusal):
    sample.image(sample.yolo(tmp_path) / "images/val/d.png")
    assert "images/val/d.jpg or images/val/d.png" in refusal(tmp_path)


def test_a_folder_in_two_formats_says_which_was_read(sample, tmp_path):
    sample.coco(sample.yolo(tmp_path))
    assert "yolo and coco; yolo was read" in read_dataset(tmp_path).notes[0]
    assert read_dataset(tmp_path, "coco").format == "coco"


@pytest.mark.parametrize(
    "format, source", [("simd", "ihians"), ("ucas_aod", "ming71"), ("aitod", "jwwangchn")]
)
def test_a_missing_dataset_says_where_to_get_it_and_put_it(tmp_path, format, source):
    for root in (tmp_path / "absent", tmp_path):
        with pytest.raises(UserError, match=f"github.com/{source}") as caught:
            read_dataset(root, format)
        assert f"{root}, so that it holds" in str(caught.value)


def test_what_is_not_a_dataset(sample, tmp_path):
    with pytest.raises(UserError, match="is not a dataset"):
        read_dataset(sample.image(tmp_path / "a.jpg"))
    with pytest.raises(UserError, match="1 images, but no labels"):
        read_dataset(tmp_path)
    with pytest.raises(UserError, match="no published split 'paper'"):
        read_dataset(sample.yolo(tmp_path / "set"), split="paper")


@pytest.mark.parametrize(
    "format, file, limit",
    [
        ("yolo", "labels/val/d.txt", limits.IMAGE_LABEL_BYTES),
        ("yolo", "classes.txt", limits.SETTINGS_BYTES),
        ("voc", "Annotations/d.xml", limits.IMAGE_LABEL_BYTES),
        ("coco", "annotations/val.json", limits.DATASET_LABEL_BYTES),
    ],
)
def test_files_past_the_size_limit(sample, tmp_path, refusal, format, file, limit):
    os.truncate(getattr(sample, format)(tmp_path) / file, limit + 1)
    assert f"{file}: {limit + 1:,} bytes; the limit is {limit:,}" in refusal(tmp_path)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("limit", ["OBJECTS_PER_IMAGE", "PIXELS_PER_IMAGE", "CLASSES", "FILES"])
def test_counts_past_their_limit(sample, tmp_path, monkeypatch, format, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(UserError, match="the limit"):
        read_dataset(getattr(sample, format)(tmp_path))


def test_terminal_codes_in_names_are_escaped(sample, tmp_path, refusal):
    sample.write(sample.yolo(tmp_path) / "images/val/\x1b[2J.jpg", "")
    assert "\x1b" not in refusal(tmp_path)


def test_reading_needs_no_torch(sample, tmp_path):
    code = (
        "import sys, mmrs.datasets as d; d.read_dataset(sys.argv[1]);"
        "sys.exit(any(name in sys.modules for name in ('torch', 'mmengine', 'sklearn')))"
    )
    subprocess.run([sys.executable, "-c", code, sample.yolo(tmp_path)], check=True)
