"""One small generated dataset, which tests save in each format and expect to read back."""

import json
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pytest
from PIL import Image

from mmrs.datasets import DataError, Record, read_dataset
from mmrs.geometry import Objects


class Sample:
    width, height = 80, 64

    def __init__(self):
        random = np.random.default_rng(0)
        self.classes = ["boat", "car", "plane"]
        self.splits = {"train": ["a", "b", "c"], "val": ["d", "e"], "test": ["f"]}
        self.objects = {}
        for stem in "abcdef":
            corners = random.integers(2, 30, (3, 2))
            boxes = np.hstack([corners, corners + random.integers(4, 30, (3, 2))]).tolist()
            self.objects[stem] = list(enumerate(boxes))

    def each(self):
        return [(split, stem) for split, stems in self.splits.items() for stem in stems]

    @staticmethod
    def write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def image(self, path, size=None, **options):
        width, height = size or (self.width, self.height)
        random = np.random.default_rng(list(Path(*path.parts[-3:]).as_posix().encode()))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8)).save(path, **options)
        return path

    def yolo_text(self, stem):
        w, h = self.width, self.height
        return "".join(
            f"{label} {(x1 + x2) / 2 / w} {(y1 + y2) / 2 / h} {(x2 - x1) / w} {(y2 - y1) / h}\n"
            for label, (x1, y1, x2, y2) in self.objects[stem]
        )

    def yolo(self, root, images="images/{split}", labels="labels/{split}", names="classes.txt"):
        for split, stem in self.each():
            self.image(root / images.format(split=split) / f"{stem}.jpg")
            self.write(root / labels.format(split=split) / f"{stem}.txt", self.yolo_text(stem))
        if names:
            self.write(root / names, "\n".join(self.classes))
        return root

    def coco_content(self, stems):
        objects = [(i, *o) for i, stem in enumerate(stems, 1) for o in self.objects[stem]]
        return {
            "images": [
                {"id": i, "file_name": f"{stem}.jpg", "width": self.width, "height": self.height}
                for i, stem in enumerate(stems, 1)
            ],
            "annotations": [
                {
                    "id": number,
                    "image_id": image_id,
                    "category_id": label + 1,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": 0,
                }
                for number, (image_id, label, (x1, y1, x2, y2)) in enumerate(objects, 1)
            ],
            "categories": [{"id": i, "name": name} for i, name in enumerate(self.classes, 1)],
        }

    def coco(self, root, edit=None, images="images/{split}", labels="annotations/{split}.json"):
        for split, stems in self.splits.items():
            for stem in stems:
                self.image(root / images.format(split=split) / f"{stem}.jpg")
            content = self.coco_content(stems)
            if edit:
                edit(content, split)
            self.write(root / labels.format(split=split), json.dumps(content))
        return root

    def voc_text(self, stem, first_pixel=1):
        objects = "".join(
            f"<object><name>{escape(self.classes[label])}</name><difficult>0</difficult><bndbox>"
            f"<xmin>{x1 + first_pixel}</xmin><ymin>{y1 + first_pixel}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
            for label, (x1, y1, x2, y2) in self.objects[stem]
        )
        return (
            f"<annotation><filename>{stem}.jpg</filename>\n<size><width>{self.width}</width>"
            f"<height>{self.height}</height></size>\n{objects}</annotation>\n"
        )

    def voc(self, root, first_pixel=1):
        for _, stem in self.each():
            self.image(root / "JPEGImages" / f"{stem}.jpg")
            self.write(root / "Annotations" / f"{stem}.xml", self.voc_text(stem, first_pixel))
        for split, stems in self.splits.items():
            self.write(root / "ImageSets" / "Main" / f"{split}.txt", "\n".join(stems))
        return root

    def dota_text(self, stem):
        """Each object is a diamond that touches the four sides of its box."""
        return "imagesource:GoogleEarth\ngsd:0.146\n" + "".join(
            f"{x1 + 1} {y1} {x2} {y1 + 2} {x2 - 1} {y2} {x1} {y2 - 2} {self.classes[label]} 0\n"
            for label, (x1, y1, x2, y2) in self.objects[stem]
        )

    def dota(self, root):
        for split, stem in self.each():
            self.image(root / split / "images" / f"{stem}.png")
            self.write(root / split / "labelTxt" / f"{stem}.txt", self.dota_text(stem))
        return root

    def check(self, data, splits=True, tolerance=1e-6):
        """`data` holds exactly these objects, under their names, and in these splits."""
        found = {r.path.stem: (s, r) for s, records in data.splits.items() for r in records}
        assert sum(map(len, data.splits.values())) == len(self.each())
        for split, stem in self.each():
            assert found[stem][0] == split or not splits
            record = found[stem][1]
            assert (record.width, record.height) == (self.width, self.height)
            names = [self.classes[label] for label, _ in self.objects[stem]]
            assert [data.classes[label] for label in record.labels] == names
            boxes = np.reshape([box for _, box in self.objects[stem]], (-1, 4))
            np.testing.assert_allclose(record.boxes, boxes, atol=tolerance)


@pytest.fixture
def sample():
    return Sample()


@pytest.fixture
def refusal():
    """Read a dataset that must be refused, and return the message."""

    def read(*args, **options):
        with pytest.raises(DataError) as caught:
            read_dataset(*args, **options)
        return str(caught.value)

    return read


@pytest.fixture
def make_record():
    def make(name, boxes, labels=None, size=(100, 100), path=None, **fields):
        boxes = np.array(boxes, np.float64).reshape(-1, 4)
        labels = np.array([0] * len(boxes) if labels is None else labels, np.int64)
        return Record(path or Path(name), name, name, *size, Objects.of(boxes, labels), **fields)

    return make


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
