#!/usr/bin/env python3
"""Outline some of the boats in UC Merced's marinas with SAM 2.1, to paste. It needs transformers.

Usage: outlining.py UCMERCED/Images/harbor OUT.json

The model is asked what lies at random bright points, and its sure answers that have a hull's shape
are kept. Most boats are missed, so these are no labels of whole images.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from pasting import is_hull
from transformers import Sam2Model

from mmrs.engine.speed import cpu_has_bfloat16, keeping_freed_memory
from mmrs.imagery import read_image

SIDE, ZOOM, CELLS = 256, 4, 64  # of an image, its enlargement, and its embeddings
WINDOW = 28  # embeddings across what the decoder sees, which costs as their square
PROMPTS, LEAST_CONFIDENCE = 64, 0.6
MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)


def answers(model: Sam2Model, image: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Each mask's confidence and outline."""
    enlarged = cv2.resize(image, None, fx=ZOOM, fy=ZOOM, interpolation=cv2.INTER_CUBIC)
    inputs = torch.tensor((enlarged - MEAN) / STD).float().permute(2, 0, 1)[None]
    levels, cell = model.get_image_embeddings(inputs), SIDE // CELLS
    grey = cv2.blur(image.max(2), (7, 7))
    bright = np.argwhere(grey > np.quantile(grey, 0.7))[:, ::-1]
    points = np.random.default_rng(0).choice(bright, PROMPTS)
    corners = (points // cell - WINDOW // 2).clip(0, CELLS - WINDOW)
    for point, corner in zip(points, corners, strict=True):
        windows = [
            level[..., y : y + k * WINDOW, x : x + k * WINDOW]
            for level, k in zip(levels, (4, 2, 1), strict=True)
            for x, y in [k * corner]
        ]
        prompt = torch.tensor((point - corner * cell) * ZOOM).float().view(1, 1, 1, 2)
        found = model(image_embeddings=windows, input_points=prompt)
        masks = F.interpolate(found.pred_masks[0].float(), WINDOW * cell, mode="bilinear")[0] > 0
        for mask, confidence in zip(masks.byte().numpy(), found.iou_scores[0, 0], strict=True):
            parts, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            if parts and confidence >= LEAST_CONFIDENCE:
                outline = max(parts, key=cv2.contourArea)[:, 0] + corner * cell
                yield float(confidence), np.int32(outline)


def boats_in(model: Sam2Model, image: np.ndarray) -> Iterator[list]:
    taken = np.zeros((SIDE, SIDE), bool)
    for _, outline in sorted(answers(model, image), key=lambda answer: -answer[0]):
        mask = cv2.fillPoly(np.zeros((SIDE, SIDE), np.uint8), [outline], 1) > 0
        is_whole = outline.min() > 0 and outline.max() < SIDE - 1
        if is_whole and is_hull(outline) and taken[mask].mean() < 0.25:
            taken |= mask
            yield outline.tolist()


def main(folder: str, out: str) -> None:
    model = Sam2Model.from_pretrained("facebook/sam2.1-hiera-tiny").eval()
    model.prompt_encoder.image_embedding_size = (WINDOW, WINDOW)
    model.prompt_encoder.input_image_size = WINDOW * ZOOM * SIDE // CELLS
    images = {path.name: read_image(path) for path in sorted(Path(folder).glob("*.tif"))}
    found = {
        name: list(boats_in(model, image))
        for name, image in images.items()
        if image.shape[:2] == (SIDE, SIDE)
    }
    Path(out).write_text(json.dumps(found))


if __name__ == "__main__":
    casting = torch.autocast("cpu", enabled=cpu_has_bfloat16())
    with torch.no_grad(), casting, keeping_freed_memory(torch.device("cpu")):
        main(*sys.argv[1:])
