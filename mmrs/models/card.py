"""What a trained model carries besides its weights."""

from dataclasses import asdict, dataclass
from typing import Any

from mmrs.errors import UserError

MODES = ("resize", "crop")


@dataclass(frozen=True)
class ModelCard:
    classes: tuple[str, ...]
    img_scale: int
    mode: str  # whether images were resized to the input, or cropped at their own resolution
    model: dict[str, Any]  # the model's config, with its data_preprocessor and test_cfg
    anchors: list[list[list[float]]] | None = None  # (levels, 3, 2) in input pixels
    image_side: int | None = None  # the training images' median long side, before any resizing

    @property
    def test_cfg(self) -> dict[str, Any]:
        """The settings of NMS, and the threshold and cap that the model is scored with."""
        return self.model["test_cfg"]

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "classes": list(self.classes)}

    @classmethod
    def from_dict(cls, content: Any) -> "ModelCard":
        try:
            card = cls(**{**content, "classes": tuple(content["classes"])})
        except (KeyError, TypeError) as error:
            raise UserError(f"the model's description is damaged: {error}") from error
        if not (
            card.classes
            and all(isinstance(name, str) for name in card.classes)
            and isinstance(card.img_scale, int)
            and card.img_scale > 0
            and card.mode in MODES
            and isinstance(card.model, dict)
            and isinstance(card.model.get("test_cfg"), dict)
        ):
            raise UserError("the model's description is damaged: bad classes, size or mode")
        return card
