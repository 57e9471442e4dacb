"""An exported model in onnxruntime and OpenVINO against eager PyTorch, in fp32 on one thread.

    python benchmarks/onnx_speed.py [CONFIG ...]

The weights are untrained, which does not change the time. Each run includes decoding, but not NMS.
"""

import argparse

import torch
from interleaving import median_seconds
from torch.utils.flop_counter import FlopCounterMode

from mmrs.inference.backends.onnx_runtime import OnnxBackend
from mmrs.inference.backends.openvino_runtime import OpenVinoBackend
from mmrs.inference.backends.pytorch import TorchBackend
from mmrs.inference.export.onnx_export import sample_images, to_onnx
from mmrs.models import build_detector
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import plain
from mmrs.settings import load_config, model_settings


def measure(config: str, size: int | None, rounds: int) -> None:
    cfg = load_config(config)
    size = size or cfg.img_scale
    model = build_detector(model_settings(cfg))
    images = sample_images(size)[:1]
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
    normalise = model.data_preprocessor.normalise
    # Realistic statistics keep activations out of the denormal range, where CPUs crawl.
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        torch.optim.swa_utils.update_bn([normalise(pixels)], model)
    model.eval()
    card = ModelCard(
        tuple(map(str, range(model.num_classes))), size, "resize", plain(model_settings(cfg))
    )
    file = to_onnx(model, card, config)[0]
    onnxruntime, openvino = OnnxBackend(file), OpenVinoBackend(file)
    folded = TorchBackend(model, card, "cpu")
    contenders = {
        "eager": lambda: model.decode(normalise(pixels)),
        "folded": lambda: folded.network(torch.from_numpy(images)),
        "onnxruntime": lambda: onnxruntime.decode(images, 0.25),
        "OpenVINO": lambda: openvino.outputs(images[0], 0.25),
    }
    with torch.inference_mode():
        taken = median_seconds(contenders, rounds)
    print(f"{config} at {size} px, {torch.get_num_threads()} threads")
    for name, value in taken.items():
        rate = counter.get_total_flops() / value / 1e9
        print(
            f"  {name:<12}{value * 1e3:7.0f} ms {taken['eager'] / value:5.2f}x {rate:5.0f} GFLOP/s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("configs", nargs="*", default=["mhldet_simd", "scm_yolo_aitod"])
    parser.add_argument("--imgsz", type=int, help="default: each config's own")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for config in args.configs:
        measure(config, args.imgsz, args.rounds)


if __name__ == "__main__":
    main()
