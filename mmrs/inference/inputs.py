"""The image files behind a list of files and folders."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmrs.errors import UserError
from mmrs.files import walk
from mmrs.imagery import IMAGE_SUFFIXES
from mmrs.imagery.deliveries.finding import Delivery, find_scenes, one_form_each, product_at
from mmrs.imagery.deliveries.forms import Chooser
from mmrs.imagery.deliveries.listing import Listing
from mmrs.imagery.deliveries.passing_over import note, unread_files
from mmrs.imagery.remote import is_url, public_name


class FoundImages(list[str | Path]):
    """Images, with the folder that the user named to give each, and the notes of a `Delivery`."""

    def __init__(
        self, folders: dict[Any, Path | None], notes: list[str], losses: list[str]
    ) -> None:
        super().__init__(folders)
        self.folders, self.notes, self.losses = folders, notes, losses


def find_images(
    inputs: Sequence[str | Path], say: Callable[[str], None], choose: Chooser | None = None
) -> FoundImages:
    """Each image once, in the order given. Folders are searched recursively, by name.

    `choose` picks among the forms of an acquisition, whichever inputs they are in.
    """
    paths = {source: Path(source) for source in inputs if not is_url(source)}
    for source, path in paths.items():
        if not (os.path.lexists(path) or product_at(path)):
            raise UserError(
                f"{source} does not exist. Inputs are files, folders, and https:// or s3:// URLs."
            )
    deliveries = {path: _delivery_in(path) for path in paths.values() if path.is_dir()}
    files = [path for path in paths.values() if path not in deliveries]
    # Several files may be a shell's pattern, and so a product's bands or masks.
    loose = find_scenes(files if len(files) > 1 else [], with_every_form=True)
    product_of = {file: each.path for each in loose.products for file in each.files}
    images: dict[str, tuple[str | Path, Path | None]] = {}
    for source in inputs:
        if source not in paths:
            images[str(source)] = source, None
        elif (path := paths[source]) in deliveries:
            for image in deliveries[path].scenes:
                images.setdefault(os.path.realpath(image), (image, path))
        elif path in product_of or path not in loose.taken:
            image = product_of.get(path, path)
            images.setdefault(os.path.realpath(image), (image, None))
    every = [*deliveries.values(), loose]
    products = {each.path: each for delivery in every for each in delivery.products}
    products |= {p.path: p for file in files if (p := product_at(file))}
    left_out, said = one_form_each(list(products.values()), choose)
    found = FoundImages(
        {image: folder for image, folder in images.values() if image not in left_out},
        [*(text for delivery in every for text in delivery.notes), *said],
        [text for delivery in every for text in delivery.losses],
    )
    if not found:
        raise UserError("\n".join(["No input is a scene.", *found.notes, *found.losses]))
    for text in (*found.notes, *found.losses):
        say(text)
    return found


def _delivery_in(folder: Path) -> Delivery:
    skipped: list[Path] = []
    try:
        files = list(walk(folder, set(), skipped))
    except OSError as error:
        raise UserError(f"{error.filename}: cannot list the folder ({error.strerror}).") from None
    delivery = find_scenes(sorted(files, key=lambda file: file.parts), with_every_form=True)
    delivery.losses.extend(unread_files(Listing(f for f in files if f not in delivery.taken)))
    why = "Not searched unless given by name, as folders of training runs or of software"
    delivery.notes.extend(note(why, skipped))
    if not delivery.scenes:
        cause = f"{folder} holds no image ({', '.join(IMAGE_SUFFIXES)})."
        raise UserError("\n".join([cause, *delivery.notes, *delivery.losses]))
    return delivery


def source_name(source: str | Path) -> str:
    """A file name that is not valid text could not be written to any output."""
    return os.fsencode(public_name(source)).decode(errors="replace")


def distinct_names(sources: Sequence[str | Path]) -> list[str]:
    """Return their names, numbered where URLs differ only in the query, which is never shown."""
    names, seen = [], Counter[str]()
    for name in map(source_name, sources):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
