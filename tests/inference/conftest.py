import json

import cv2
import numpy as np
import pytest
import rasterio
from rasterio.transform import Affine

from mmrs.geometry import Boxes
from mmrs.inference import Detector
from mmrs.inference.backends.base import Backend
from mmrs.models.card import ModelCard

UTM = Affine(0.5, 0, 500_000, 0, -0.5, 5_700_000)


class BrightPatchFinder(Backend):
    """A stand-in for a network: each bright patch is an object of the first class."""

    images_seen = 0

    def decode(self, images, score_thr):
        self.images_seen += len(images)
        for image in images:
            stats = cv2.connectedComponentsWithStats(np.uint8(image[..., 0] > 160))[2][1:]
            boxes = Boxes.from_xywh(stats[:, :4])
            yield boxes, np.tile(np.float32([0.9, 0.01]), (len(boxes), 1))


@pytest.fixture
def make_detector():
    def make(trained="crop", image_side=None, classes=("car", "bus"), **options):
        nms = {"iou_threshold": 0.65}
        test_cfg = {"multi_label": True, "nms_pre": 1000, "max_per_img": 100, "nms": nms}
        test_cfg["score_thr"] = 0.001
        card = ModelCard(classes, 128, trained, {"test_cfg": test_cfg}, image_side=image_side)
        return Detector(BrightPatchFinder(card), **options)

    return make


@pytest.fixture
def boxes():
    return np.array([[8, 16, 24, 24], [112, 96, 136, 128], [360, 272, 376, 296]])


@pytest.fixture
def pixels(boxes):
    image = np.random.default_rng(0).integers(20, 70, (304, 400, 3), dtype=np.uint8)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 250
    return image


@pytest.fixture
def write_scene(tmp_path, pixels):
    def write(
        name="scene.tif", crs="EPSG:32631", transform=UTM, values=pixels, tags=None, **profile
    ):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        height, width, count = values.shape
        shape = {"width": width, "height": height, "count": count, "dtype": values.dtype}
        with rasterio.open(path, "w", crs=crs, transform=transform, **shape, **profile) as dataset:
            dataset.update_tags(**tags or {})
            dataset.write(values.transpose(2, 0, 1))
        return path

    return write


@pytest.fixture
def write_areas(tmp_path):
    def write(areas, name="areas.geojson", **more):
        """From names to polygons in the scenes' usual CRS."""
        features = [
            {
                "type": "Feature",
                "geometry": shape.__geo_interface__,
                "properties": {**more, "Name": key},
            }
            for key, shape in areas.items()
        ]
        crs = {"type": "name", "properties": {"name": "EPSG:32631"}}
        content = {"type": "FeatureCollection", "crs": crs, "features": features}
        (tmp_path / name).write_text(json.dumps(content))
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def make_model():
    """A shipped model at 64 px with no neutral weight, so that a step left out of folding shows."""

    def make(config):
        import torch

        from mmrs.models import build_detector
        from mmrs.models.checkpoints import plain
        from mmrs.settings import load_config, model_settings

        cfg = load_config(config, {"num_classes": 2})
        torch.manual_seed(0)
        model = build_detector(model_settings(cfg))
        with torch.no_grad():
            for name, weight in model.named_parameters():
                if weight.ndim == 1 or "implicit" in name:
                    weight.mul_(0.2).add_(torch.rand_like(weight) * 0.3)
                if name.endswith("bn.bias"):
                    weight.add_(0.7)  # nearly linear, or a random network magnifies rounding
            noise = model.data_preprocessor.normalise(torch.rand(6, 3, 64, 64) * 255)
            torch.optim.swa_utils.update_bn([noise], model)
        return model.eval(), ModelCard(("car", "bus"), 64, "resize", plain(model_settings(cfg)))

    return make
