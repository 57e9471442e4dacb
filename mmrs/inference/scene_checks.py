"""Refusing a scene in which a model would miscount."""

from collections.abc import Iterator

from mmrs.errors import UserError
from mmrs.imagery import Scene
from mmrs.imagery.description import pixel_size
from mmrs.models.card import ModelCard

# The share of a scene that its stretch may clip, and the 8-bit range that must be left if it does.
_MOST_CLIPPED, _LEAST_CONTRAST = 0.5, 64


def check_looks_down(scene: Scene, card: ModelCard, image_gsd: float | None) -> None:
    """A starter knows only the view from above, and miscounts badly in any other."""
    camera, is_starter = scene.camera, bool(card.about)
    has_scale = pixel_size(scene.georeference, image_gsd) is not None
    if is_starter and camera and camera.is_oblique and not has_scale:
        raise UserError(
            f"{scene.name} is oblique: by its tags, the camera looked {camera.tilt:.0f} "
            "degrees from straight down. To search it anyway, give its scale with --image-gsd."
        )


def check_values(scene: Scene, for_scoring: bool) -> Iterator[str]:
    """Refuse a scene that the stretch would leave nothing to see in, and yield any doubts."""
    if not (stretch := scene.stretch):
        return
    if stretch.encoding and not for_scoring:
        scene.check_offset()
    samples = scene.sample()
    share, contrast = stretch.clipping(samples)
    # A score shows such a loss by itself, and a dark scene must not end a training run.
    is_lost = share > _MOST_CLIPPED and contrast < _LEAST_CONTRAST and not for_scoring
    if not stretch.stated and (is_lost or not stretch.suits(samples)):
        raise UserError(
            f"{scene.name} seems to be in other units than the model's training images, "
            f"whose values {stretch}. Give this file's with --range LOW,HIGH."
        )
    if share > _MOST_CLIPPED:
        yield "over half of it becomes black or white, which hides objects: check --range"
    if not (stretch.stated or stretch.encoding) and any(offset for _, offset in scene.encoding):
        yield "its offset tag is ignored, as it was when this model was trained"
