import numpy as np
import pytest


def _scene(seed, images=6, most=25):
    """Noisy results with tied scores, crowds, empty images, unsorted ids and an absent class."""
    rng = np.random.default_rng(seed)
    image_ids = rng.permutation(50)[:images].tolist()
    category_ids = rng.permutation(20)[:4].tolist()
    annotations, results = [], []
    for image_id in image_ids:
        for _ in range(rng.integers(0, most)):
            size = rng.choice([4, 8, 12, 16, 24, 32, 60, 96, 150]) * np.array(
                [1, rng.choice([1, 1, 0.7])]
            )
            box = np.array([*rng.uniform(0, 300, 2), *size])
            label = {
                "image_id": image_id,
                "category_id": int(rng.choice(category_ids[:3])),
                "bbox": box.tolist(),
            }
            crowd = int(rng.random() < 0.05)
            annotations.append(
                {**label, "id": len(annotations) + 1, "area": float(size.prod()), "iscrowd": crowd}
            )
            for _ in range(rng.integers(0, 4)):
                results.append(
                    {
                        "image_id": image_id,
                        "category_id": label["category_id"]
                        if rng.random() < 0.8
                        else int(rng.choice(category_ids)),
                        "bbox": (box + rng.normal(0, 0.08, 4) * np.tile(size, 2)).tolist(),
                        "score": round(float(rng.random()), 2),
                    }
                )
    labels = {
        "images": [
            {"id": i, "file_name": f"tiles/{i}.png", "width": 500, "height": 500} for i in image_ids
        ],
        "categories": [
            {"id": i, "name": name}
            for i, name in zip(category_ids, ["car", "ship", "plane", "absent"], strict=True)
        ],
        "annotations": annotations,
    }
    return labels, results


@pytest.fixture
def scene():
    return _scene
