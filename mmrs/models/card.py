"""What a trained model carries besides its weights."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from mmrs.errors import UserError
from mmrs.imagery import Imagery
from mmrs.models.zoo import SHIPPED

MODES = ("resize", "crop")
QUICK_HEAD = "QuickHead"  # the type of a model that the quick learner made
USUAL_SCORE_THR = 0.25  # for a model that has none of its own


@dataclass(frozen=True)
class ModelCard:
    """A card of format 1 ends at `image_side`, and the other fields' defaults describe it."""

    classes: tuple[str, ...]
    img_scale: int
    mode: str  # whether images were resized to the input, or cropped
    model: dict[str, Any]  # the model's config, with its data_preprocessor and test_cfg
    anchors: list[list[list[float]]] | None = None  # (levels, 3, 2) in input pixels
    image_side: int | None = None  # the training images' median long side, before any resizing
    imagery: Imagery = field(default_factory=Imagery)
    object_side: float | None = None  # the root of the median training box's area, in input pixels
    thresholds: list[float] | None = None  # for each class, chosen on validation
    tta_factor: float = 1.0  # what they are multiplied by for test-time augmentation
    boxes: str = "upright"  # or "rotated"
    started_from: str | None = None  # the shipped weights that its own descend from
    about: dict[str, str] = field(default_factory=dict)  # shipped weights' scores and limits
    terms: str | None = None  # of use, which it takes over from its starting weights
    undercounted: list[str] = field(default_factory=list)  # classes whose labels seemed incomplete
    point_size: float | None = None  # in metres, if it learned from points and so reports them
    large_side: float | None = None  # that 99% of training boxes fit within, in input pixels
    # For each class of shipped weights, the most metres a pixel at which it is still found.
    coarsest: dict[str, float] = field(default_factory=dict)
    optional: list[str] = field(default_factory=list)  # classes that are reported only if named
    # From a class to a wider one that finds its objects too, as a large vehicle is a vehicle.
    kind_of: dict[str, str] = field(default_factory=dict)

    @property
    def default_classes(self) -> tuple[str, ...]:
        return tuple(name for name in self.classes if name not in self.optional)

    @property
    def test_cfg(self) -> dict[str, Any]:
        """The settings of NMS, and the threshold and cap that the model is scored with."""
        return self.model["test_cfg"]

    @property
    def size_divisor(self) -> int:
        return self.model.get("size_divisor", 32)

    @property
    def exported_by(self) -> str | None:
        """The maker of a model that is not ours, whose `model` then describes no network."""
        return self.model.get("exported_by")

    @property
    def describes_network(self) -> bool:
        """Whether torch can build `model`. Otherwise the network is only in an ONNX file."""
        return not self.exported_by and self.model.get("type") != QUICK_HEAD

    @property
    def input_shape(self) -> tuple[int, int]:
        """Rows and columns. Only another maker's model may have an input that is not square."""
        rows, columns = self.model.get("input_shape") or (self.img_scale, self.img_scale)
        return rows, columns

    def zoom_to_fit(self, width: int, height: int) -> float:
        """Input pixels per pixel of an image that is resized whole."""
        rows, columns = self.input_shape
        return min(columns / width, rows / height)

    @property
    def zoom(self) -> float:
        """Input pixels per pixel of the training images."""
        if self.mode == "crop":
            return self.imagery.zoom
        return self.img_scale / (self.image_side or self.img_scale)

    @property
    def origin_notes(self) -> list[str]:
        """What goes with any figure of a model that descends from shipped weights."""
        text = f"These weights descend from the starter model, {self.started_from}."
        return [text] if self.started_from else []

    def score_thresholds(self, tta: bool = False) -> np.ndarray:
        if self.thresholds is None:
            return np.full(len(self.classes), USUAL_SCORE_THR)
        return np.array(self.thresholds) * (self.tta_factor if tta else 1)

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "classes": list(self.classes)}

    @classmethod
    def from_dict(cls, content: Any) -> "ModelCard":
        try:
            classes = tuple(content["classes"])
            imagery = Imagery.from_dict(dict(content.get("imagery", {})))
            # Before format 3, a card left its terms to be looked up.
            origin = SHIPPED.get(content.get("started_from"))
            content = {"terms": origin and origin.terms, **content}
            card = cls(**{**content, "classes": classes, "imagery": imagery})
            dict(card.about), math.fsum(card.coarsest.values())
            thresholds = card.score_thresholds(tta=True).astype(float)
            named = {*card.optional, *card.kind_of.keys(), *card.kind_of.values()}
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"the model's description is damaged: {error}") from error
        if not (
            card.default_classes
            and named <= set(classes)
            and all(isinstance(name, str) for name in card.classes)
            and isinstance(card.img_scale, int)
            and card.img_scale > 0
            and card.mode in MODES
            and isinstance(card.model, dict)
            and isinstance(card.model.get("test_cfg"), dict)
            and thresholds.shape == (len(classes),)
        ):
            raise UserError("the model's description is damaged: bad classes, size or mode")
        return card
