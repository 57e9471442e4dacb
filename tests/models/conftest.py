import numpy as np
import pytest
import torch
from mmengine import DefaultScope
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

from mmrs.models import build_detector
from mmrs.settings import load_config, model_settings


@pytest.fixture(autouse=True)
def seeded_in_mmyolo_scope():
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmyolo"):
        yield


@pytest.fixture(scope="session")
def build():
    """Builds a shipped config's model, with options as `--cfg-options` takes them."""
    return lambda name, options=None: build_detector(model_settings(load_config(name, options)))


@pytest.fixture(scope="session")
def random_targets():
    """Rows of image, class and box, `counts[i]` of them in image i, with log-uniform sides."""

    def make(counts, size, classes, sides=(4, 80)):
        images = torch.repeat_interleave(torch.tensor(counts))
        height, width = (size, size) if isinstance(size, int) else size
        limit = torch.tensor([width, height])
        centres = torch.rand(len(images), 2) * limit
        halves = torch.empty(len(images), 2).uniform_(*np.log(sides)).exp() / 2
        corners = [(centres - halves).clamp(min=0), (centres + halves).minimum(limit)]
        labels = torch.randint(classes, (len(images), 1))
        return torch.cat([images[:, None], labels, *corners], 1)

    return make


@pytest.fixture(scope="session")
def simd_batches(shared_data):
    """The labels of the 16 most crowded images of the SIMD sample at 256 pixels, in fours."""
    files = sorted((shared_data / "simd_sample" / "images").glob("[0-9]*.txt"))
    rows = []
    for index, path in enumerate(sorted(files, key=lambda p: -p.stat().st_size)[:16]):
        with Image.open(path.with_suffix(".jpg")) as image:
            scale = np.array(image.size) * 256 / max(image.size)
        labels, centres, sizes = np.split(np.loadtxt(path, ndmin=2), [1, 3], axis=1)
        corners = [
            (centres - sizes / 2).clip(0, 1) * scale,
            (centres + sizes / 2).clip(0, 1) * scale,
        ]
        rows.append(np.hstack([np.full_like(labels, index % 4), labels, *corners]))
    return [torch.tensor(np.vstack(rows[i : i + 4]), dtype=torch.float32) for i in range(0, 16, 4)]


@pytest.fixture(scope="session")
def scrambled():
    """Puts a block in float64 eval mode with no neutral weight or statistic to hide a mistake."""

    def scramble(block):
        for name, tensor in block.state_dict().items():
            if tensor.ndim == 1:
                tensor.uniform_(*((-0.5, 0.5) if name.endswith(("bias", "mean")) else (0.5, 1.5)))
        return block.double().eval().requires_grad_(False)

    return scramble


@pytest.fixture(scope="session")
def layer_table():
    """Each named module's output stride and channels, and its number of parameters."""

    def measure(model, names):
        shapes = {}
        for name in names:
            model.get_submodule(name).register_forward_hook(
                lambda _, __, output, name=name: shapes.update({name: output.shape})
            )
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, 64, 64))
        counts = {n: sum(p.numel() for p in model.get_submodule(n).parameters()) for n in names}
        return [(name, 64 // shapes[name][2], shapes[name][1], counts[name]) for name in names]

    return measure


class Recorder(TorchDispatchMode):
    """Counts the operations that would make a GPU wait, and notes the largest tensor made."""

    syncs = largest = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        name = operation.overloadpacket.__name__
        masks = name.startswith("index") and isinstance(args[1], list | tuple)
        masks = masks and any(i is not None and i.dtype == torch.bool for i in args[1])
        self.syncs += masks or name in ("nonzero", "_local_scalar_dense", "masked_select")
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        return result


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture(scope="session")
def small_resnet():
    """Options that shrink FCOS, TOOD or RetinaNet."""
    return {
        "model.backbone.stem_channels": 4,
        "model.backbone.base_channels": 4,
        "model.neck.in_channels": [16, 32, 64, 128],
        "model.neck.out_channels": 32,
        "model.bbox_head.in_channels": 32,
        "model.bbox_head.feat_channels": 32,
        "model.bbox_head.stacked_convs": 1,
        "model.bbox_head.norm_cfg": dict(type="GN", num_groups=4),
    }
