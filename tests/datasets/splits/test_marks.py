"""A row or an image that is marked as held out is never trained on."""

import json

import pytest
import shapely

from mmrs.datasets import read_dataset
from mmrs.errors import UserError
from tests.datasets.test_outlines import write_scene


def write_marked(kind, sample, folder, marks):
    names = [f"{name}.png" for name in "abc"]
    if kind == "vector":
        for east, mark in enumerate(marks):
            write_scene(folder, [shapely.box(40, 50, 64, 56)], "abc"[east], east, split=mark)
        return
    for name in names:
        sample.image(folder / name, (100, 100))
    pairs = list(zip(names, marks, strict=True))
    if kind == "csv":
        rows = "".join(f"{name},1,1,19,19,a,{mark}\n" for name, mark in pairs)
        (folder / "labels.csv").write_text(f"image,xmin,ymin,xmax,ymax,class,split\n{rows}")
    elif kind == "cvat":
        box = '<box label="a" xtl="1" ytl="1" xbr="19" ybr="19"/>'
        images = "".join(f'<image name="{n}" subset="{m}">{box}</image>' for n, m in pairs)
        (folder / "annotations.xml").write_text(f"<annotations>{images}</annotations>")
    else:
        content = {
            "images": [{"id": i, "file_name": n, "split": m} for i, (n, m) in enumerate(pairs)],
            "annotations": [
                {"id": i, "image_id": i, "category_id": 1, "bbox": [1, 1, 18, 18]} for i in range(3)
            ],
            "categories": [{"id": 1, "name": "a"}],
        }
        (folder / "labels.json").write_text(json.dumps(content))


@pytest.mark.parametrize("kind", ["csv", "cvat", "coco", "vector"])
def test_a_marked_split_is_followed_or_refused(sample, tmp_path, kind):
    write_marked(kind, sample, tmp_path / "known", ["Train", "validation", "test"])
    splits = read_dataset(tmp_path / "known").splits
    assert {k: [r.path.stem for r in v] for k, v in splits.items()} == {
        "train": ["a"],
        "val": ["b"],
        "test": ["c"],
    }
    write_marked(kind, sample, tmp_path / "unknown", ["train", "val", "holdout"])
    with pytest.raises(UserError, match=r"(?s)not train, val or test.*holdout"):
        read_dataset(tmp_path / "unknown")
