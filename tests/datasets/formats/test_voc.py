import pytest

from mmrs.datasets import read_dataset


def test_the_devkit_layout(sample, tmp_path):
    root = sample.voc(tmp_path / "VOCdevkit" / "VOC2012")
    sample.write(root / "ImageSets/Main/trainval.txt", "a\nb\nc\nd\ne\n")
    sample.write(root / "ImageSets/Main/car_train.txt", "a  1\nb -1\n")
    sample.write(root / "ImageSets/Segmentation/val.txt", "a\n")
    sample.image(root / "SegmentationClass/a.png")
    data = read_dataset(tmp_path)
    sample.check(data)
    assert (data.format, data.notes) == ("voc", [])


def test_a_box_of_the_whole_image_counts_pixels_from_one(sample, tmp_path):
    sample.objects["a"] = [(0, [0, 0, 80, 64]), (1, [4, 4, 5, 5])]
    data = read_dataset(sample.voc(tmp_path))
    sample.check(data)
    assert data.notes == []


@pytest.mark.parametrize("corner", [0, 2.5])
def test_tools_that_count_from_zero(sample, tmp_path, corner):
    sample.objects["a"][0] = (0, [corner, 3, 20, 20])
    sample.check(read_dataset(sample.voc(tmp_path, first_pixel=0)))


def test_parts_declared_encodings_and_renamed_files(sample, tmp_path):
    sample.classes[1] = "véhicule & co"
    sample.voc(tmp_path)
    part = "<part><name>wing</name><bndbox><xmin>1</xmin></bndbox></part><bndbox>"
    text = sample.voc_text("a").replace("<bndbox>", part).replace("<difficult>0", "<difficult>1", 1)
    declaration = '<?xml version="1.0" encoding="ISO-8859-1"?>\r\n'
    sample.write(tmp_path / "Annotations/a.xml", (declaration + text).encode("latin-1"))
    sample.write(tmp_path / "Annotations/b.xml", sample.voc_text("b").encode("utf-16"))
    (tmp_path / "Annotations/c.xml").rename(tmp_path / "Annotations/renamed.xml")
    data = read_dataset(tmp_path)
    sample.check(data)
    assert data.notes[0].startswith("Objects marked difficult")


@pytest.mark.parametrize(
    "entity", ['<!ENTITY e "car">', '<!ENTITY e SYSTEM "name.txt">', '<!ENTITY % e "">']
)
def test_entities_are_never_expanded(sample, tmp_path, refusal, entity):
    sample.write(sample.voc(tmp_path) / "Annotations/name.txt", "car")
    text = sample.voc_text("a").replace("car", "&e;")
    sample.write(tmp_path / "Annotations/a.xml", f"<!DOCTYPE annotation [{entity}]>{text}")
    assert "never expanded (1):\n  Annotations/a.xml" in refusal(tmp_path)


@pytest.mark.parametrize(
    "damage, expected",
    [
        (lambda text: text.replace("</xmax>", ",500</xmax>"), "decimals or thousands"),
        (lambda text: text.replace("</xmax>", "px</xmax>"), "a.xml, line 4"),
        (lambda text: text.replace("ymax>", "y2>"), "no bndbox"),
        (lambda text: text.replace("<width>80", "<width>81"), "not the size"),
        (lambda text: text[:-30], "not valid XML (1):\n  Annotations/a.xml, line 5"),
        (lambda text: text[:5], "not valid XML"),
    ],
)
def test_faults_are_named(sample, tmp_path, refusal, damage, expected):
    sample.write(sample.voc(tmp_path) / "Annotations/a.xml", damage(sample.voc_text("a")))
    assert expected in refusal(tmp_path)


def test_a_missing_image_is_counted_once(sample, tmp_path, refusal):
    (sample.voc(tmp_path) / "JPEGImages/a.jpg").unlink()
    assert "`skip_missing=True` (1)" in refusal(tmp_path)
