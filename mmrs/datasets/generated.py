"""Generated overhead scenes of cars, aircraft and storage tanks, for trying things out."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from mmrs.datasets.formats.coco_writing import CocoImage, coco_file
from mmrs.files import write_json
from mmrs.geometry import Objects

CLASSES = ("car", "aircraft", "storage tank")
LENGTHS = ((12, 18), (24, 38), (14, 24))  # pixels
AREA_PER_OBJECT = 2400
SUPERSAMPLING = 4

_CAR = np.array([[-0.5, -0.23], [0.5, -0.23], [0.5, 0.23], [-0.5, 0.23]])
_HALF_AIRCRAFT = np.array(
    [
        *([0.5, 0], [0.4, 0.06], [0.12, 0.06], [-0.12, 0.48], [-0.2, 0.48], [-0.08, 0.06]),
        *([-0.36, 0.05], [-0.45, 0.19], [-0.5, 0.19], [-0.48, 0]),
    ]
)
_AIRCRAFT = np.concatenate([_HALF_AIRCRAFT, _HALF_AIRCRAFT[::-1] * [1, -1]])
_TANK = 0.5 * np.array([[np.cos(a), np.sin(a)] for a in np.linspace(0, 2 * np.pi, 32)])
# Each class's outline, and a darker detail on it, for an object of length 1.
_SHAPES = (
    (_CAR, _CAR * [0.18, 0.8] + [0.16, 0]),
    (_AIRCRAFT, _CAR * [0.06, 0.16] + [0.39, 0]),
    (_TANK, _TANK * 0.3),
)


def draw_scene(size: int, rng: Generator) -> tuple[np.ndarray, Objects]:
    """A square RGB image, and its objects of CLASSES."""
    canvas = _ground(size, rng)
    boxes = np.zeros((0, 4))
    labels: list[int] = []
    for _ in range(max(size * size // AREA_PER_OBJECT, 2)):
        label = int(rng.integers(len(CLASSES)))
        length, angle = rng.uniform(*LENGTHS[label]), rng.uniform(0, 2 * np.pi)
        turn = length * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        centre = rng.uniform(0.6 * length, size - 0.6 * length, 2)
        outline, detail = (shape @ turn + centre for shape in _SHAPES[label])
        box = np.concatenate([outline.min(0), outline.max(0)])
        if ((boxes[:, :2] < box[2:] + 2) & (boxes[:, 2:] > box[:2] - 2)).all(1).any():
            continue
        paint = (
            rng.uniform(60, 255, 3) if label == 0 else rng.uniform(190, 245) + rng.normal(0, 4, 3)
        )
        _fill(canvas, outline + 1, np.full(3, 35))
        _fill(canvas, outline, paint)
        _fill(canvas, detail, paint * 0.4)
        boxes, labels = np.vstack([boxes, box]), [*labels, label]
    image = cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA)
    noisy = image + rng.normal(0, 4, image.shape)
    return noisy.clip(0, 255).astype(np.uint8), Objects.of(boxes, labels)


def _ground(size: int, rng: Generator) -> np.ndarray:
    """Patchy fields, crossed by roads."""
    cells, side = size // 24 + 2, size * SUPERSAMPLING
    patches = rng.uniform([70, 85, 55], [125, 125, 90]) + rng.normal(0, 11, (cells, cells, 1))
    canvas = cv2.resize(patches.astype(np.uint8), (side, side), interpolation=cv2.INTER_CUBIC)
    for _ in range(size // 64):
        along = rng.permutation([0, 1])
        ends = np.array([[0, rng.integers(side)], [side, rng.integers(side)]])[:, along].tolist()
        cv2.line(canvas, *ends, [rng.uniform(70, 115)] * 3, int(rng.uniform(8, 18) * SUPERSAMPLING))
    return canvas


def _fill(canvas: np.ndarray, polygon: np.ndarray, colour: np.ndarray) -> None:
    cv2.fillPoly(canvas, [(polygon * SUPERSAMPLING).astype(np.int32)], colour.tolist())


def generate_scenes(
    root: str | Path,
    train: int = 200,
    val: int = 20,
    test: int = 50,
    size: int = 128,
    seed: int = 0,
) -> Path:
    """Write a dataset in COCO format, with this many images in each split."""
    root, rng = Path(root), np.random.default_rng(seed)
    for split, count in {"train": train, "val": val, "test": test}.items():
        images = []
        for number in range(1, count + 1):
            image, objects = draw_scene(size, rng)
            path = root / "images" / split / f"generated_{split}_{number:04}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(cv2.imencode(".png", image[..., ::-1])[1].tobytes())
            images.append(CocoImage(number, path.name, (size, size), objects, {}))
        if count:
            write_json(root / "annotations" / f"{split}.json", coco_file(images, CLASSES, None, 2))
    return root


def generate_geotiff(path: Path, size: int, seed: int = 1) -> Path:
    """Write one scene at 0.3 m a pixel, placed in open sea so that nobody takes it for real."""
    import rasterio

    image = draw_scene(size, np.random.default_rng(seed))[0]
    transform = rasterio.Affine(0.3, 0, 500_000, 0, -0.3, 4_000_000)
    shape = {"width": size, "height": size, "count": 3, "dtype": "uint8"}
    with rasterio.open(path, "w", "GTiff", crs="EPSG:32625", transform=transform, **shape) as file:
        file.write(image.transpose(2, 0, 1))
    return path
