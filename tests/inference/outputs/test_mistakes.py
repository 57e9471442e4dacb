import numpy as np
import pytest
from PIL import Image

from mmrs.errors import UserError
from mmrs.evaluation.matching import Matcher
from mmrs.imagery import open_scene
from mmrs.inference.outputs import mistakes


def test_verdicts_are_drawn_apart_on_whole_scenes_worst_first(tmp_path, monkeypatch):
    monkeypatch.setattr(mistakes, "LARGEST_SIDE", 1000)
    hit, missed, false = ([x, 400, 200, 200] for x in (200, 1000, 1700))
    labels = {
        "images": [
            {"id": n, "file_name": f"{n}.tif", "width": 2000, "height": 800} for n in (1, 2)
        ],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [
            {"id": n, "image_id": image, "category_id": 1, "bbox": box}
            for n, (image, box) in enumerate([(1, hit), (2, hit), (2, missed)])
        ],
    }
    results = [
        {"image_id": image, "category_id": 1, "bbox": box, "score": score}
        for image, box, score in [(1, hit, 0.9), (2, hit, 0.9), (2, false, 0.8), (2, missed, 0.1)]
    ]

    def draw(results):
        pixels = np.zeros((800, 2000, 3), np.uint8)
        matcher = Matcher(labels, results)
        mistakes.draw_mistakes(matcher, np.array([0.5]), lambda _: open_scene(pixels), tmp_path)
        return sorted(path.name for path in tmp_path.glob("*.jpg"))

    assert draw(results) == ["00000_2.close.jpg", "00000_2.jpg", "00001_1.jpg"]
    picture = np.array(Image.open(tmp_path / "00000_2.jpg")).astype(int)
    for verdict, box in {"hit": hit, "missed": missed, "false": false}.items():
        assert np.abs(picture[250, box[0] // 2 - 1] - mistakes.COLOURS[verdict]).max() < 30
    assert draw([results[1], results[3] | {"score": 0.7}])[1:] == ["00000_1.jpg", "00001_2.jpg"]
    mistakes.check_folder(tmp_path)
    Image.new("RGB", (9, 9)).save(tmp_path / "00001_2.jpg")
    with pytest.raises(UserError, match="00001_2"):
        mistakes.check_folder(tmp_path)
