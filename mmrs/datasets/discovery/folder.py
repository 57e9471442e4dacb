"""The files under a dataset's folder, and finding the one that a label file means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mmrs.datasets import limits
from mmrs.datasets.parsing.text import read_json
from mmrs.datasets.problems import BadLabel, quoted
from mmrs.errors import UserError
from mmrs.files import walk
from mmrs.imagery import IMAGE_SUFFIXES, open_scene
from mmrs.imagery.deliveries.finding import find_scenes
from mmrs.imagery.deliveries.listing import Listing
from mmrs.imagery.deliveries.passing_over import unread_files

SPLIT_WORDS = {
    "trainval": "trainval",
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "minival"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


# Words that say what a folder holds, and not which part of the data.
KIND_WORDS = {
    *("images", "image", "imgs", "img", "jpegimages", "jpeg", "labels", "label", "labeltxt"),
    *("annotations", "annotation", "annfiles", "txt", "xml", "obj", "data", "set", "split"),
}


def words_in(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_in(name: str) -> str | None:
    """The split that a file name such as 'instances_val2017' stands for."""
    found = {SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS}
    if found == {"train", "val"}:
        return "trainval"
    return found.pop() if len(found) == 1 else None


def marked_split(mark: object) -> str | None:
    """Return the split that a row or an image is marked with. An unknown one may be held out."""
    text = "" if mark is None else str(mark).strip()
    if text.lower() in ("", "default"):  # the second is CVAT's word for none
        return None
    if (split := split_in(text)) is None:
        raise BadLabel("A split is marked that is not train, val or test", quoted(text))
    return split


def split_in_folder(name: str) -> str | None:
    """'valid', 'obj_train_data' and 'DET-val' are splits, but 'test_site_north' is a place."""
    words = [word for word in words_in(name) if word not in KIND_WORDS | {"dev"}]
    return split_in(name) if words and words[-1] in SPLIT_WORDS else None


def folded(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def _unescaped(stem: str) -> str:
    return folded(unquote(stem))


def written_parts(text: str) -> list[str]:
    """The parts of a path that was written on any system."""
    return [part for part in re.split(r"[\\/]", text.strip().strip('"')) if part not in ("", ".")]


class Folder:
    """One walk of `root`, or of `tops` alone where they are given. Nothing is written.

    Args:
        scenes: The only images to read, where a layer names them.
        with_every_form: Keep both images of a panchromatic and multispectral bundle.
    """

    def __init__(
        self,
        root: Path,
        tops: Sequence[Path] = (),
        lists: str = "auto",
        scenes: Sequence[Path] = (),
        with_every_form: bool = False,
    ) -> None:
        self.root = root
        self.inputs = list(
            scenes or tops or [root]
        )  # the files and folders that the labels rest on
        self.lists = lists  # as in `Options`
        # JSON that was parsed to tell its format, until its reader takes it.
        self.parsed: dict[Path, Any] = {}
        self._by_suffix: dict[str, list[Path]] = defaultdict(list)
        self._splits: dict[Path, str | None] = {}
        seen: set[str] = set()
        files = list(
            islice((f for top in tops or [root] for f in walk(top, seen)), limits.FILES + 1)
        )
        if len(files) > limits.FILES:
            raise UserError(f"{root} holds more than {limits.FILES:,} files, the limit.")
        delivery = find_scenes(files, with_every_form or bool(scenes))
        self.images, taken = delivery.scenes, delivery.taken
        self.notes = [*delivery.notes, *delivery.losses]
        self.notes += unread_files(Listing(f for f in files if f.suffix.lower() != ".zip"))
        if scenes and (named := set(scenes)) <= set(self.images):
            self.images = [image for image in self.images if image in named]
        for file in files:
            if not (taken and file in taken):
                self._by_suffix[file.suffix.lower()].append(file)

    def files(self, *suffixes: str) -> list[Path]:
        return [file for suffix in suffixes for file in self._by_suffix.get(suffix, ())]

    def keep_images(self, images: list[Path]) -> None:
        self.images = images
        for index in ("images_by_stem", "_decoded_stems", "_images_by_ending"):
            vars(self).pop(index, None)

    def take_json(self, file: Path) -> Any:
        return self.parsed.pop(file) if file in self.parsed else read_json(file)

    def images_named(self, stem: str) -> list[Path]:
        """The images that a label file with this stem may be for."""
        key = self.image_stem(stem)
        if key.endswith(IMAGE_SUFFIXES) and key not in self.images_by_stem:
            key = key.rpartition(".")[0]
        return self.images_by_stem.get(key, [])

    def image_stem(self, stem: str) -> str:
        """A label file's stem as its image has it. Web tools write 'c%C3%B4te' for 'côte'."""
        key = folded(stem)
        return key if key in self.images_by_stem else self._decoded_stems.get(_unescaped(stem), key)

    @cached_property
    def _decoded_stems(self) -> dict[str, str]:
        return {_unescaped(stem): stem for stem in self.images_by_stem}

    @cached_property
    def images_by_stem(self) -> dict[str, list[Path]]:
        return by_stem(self.images)

    @cached_property
    def _images_by_ending(self) -> dict[tuple[str, ...], list[Path]]:
        index = defaultdict(list)
        for image in self.images:
            parts = tuple(map(folded, image.parts[-3:]))
            for start in range(len(parts)):
                index[parts[start:]].append(image)
        return index

    @cached_property
    def _image_splits(self) -> set[str | None]:
        return {self.split_of(image) for image in self.images}

    @cached_property
    def _image_folder_names(self) -> set[str]:
        return {ending[0] for ending in self._images_by_ending if len(ending) == 2}

    def name_of(self, file: Path) -> str:
        return "/".join(file.parts[len(self.root.parts) :])

    def split_of(self, file: Path) -> str | None:
        """The split named by the innermost folder, below the root, that names one."""
        parent = file.parent
        if parent not in self._splits:
            names = reversed(self.name_of(parent).split("/"))
            self._splits[parent] = next(filter(None, map(split_in_folder, names)), None)
        return self._splits[parent]

    def find_image(
        self, written: str, source: Path, split: str | None = None, size: object = None
    ) -> Path | None:
        """The image that `source` calls `written`, perhaps by its path on another machine.

        A name with no image suffix is a stem. The longest matching end of the path wins, then the
        image in the same split, then the one nearest to `source`, then the one of this `size`.
        """
        for text in dict.fromkeys([written, unquote(written)]):
            parts = written_parts(text)
            candidates = self._ending_with(parts) if parts else []
            # Splits often number their images alike: a missing one is not another split's.
            if split and split != "trainval" and split in self._image_splits:
                allowed = {split, "trainval", None, *map(split_in, parts[:-1])}
                candidates = [c for c in candidates if self.split_of(c) in allowed]
            if candidates:
                return self._nearest(candidates, parts, source, split, size)
        return None

    def _ending_with(self, parts: list[str]) -> list[Path]:
        ending = tuple(map(folded, parts[-3:]))
        # If its folder is here and it is not, a namesake in another folder is another image.
        shortest = 2 if len(ending) > 1 and ending[-2] in self._image_folder_names else 1
        for start in range(len(ending) - shortest + 1):
            if found := self._images_by_ending.get(ending[start:]):
                return found
        return self.images_by_stem.get(ending[-1], [])

    def _nearest(
        self,
        candidates: list[Path],
        parts: list[str],
        source: Path,
        split: str | None,
        size: object,
    ) -> Path | None:
        def rank(image: Path) -> tuple:
            return (
                shared_start(map(folded, reversed(image.parts)), map(folded, reversed(parts))),
                split is not None and self.split_of(image) == split,
                shared_start(image.parts, source.parts),
                split == "test" or self.split_of(image) != "test",
                image.name == parts[-1],
                folded(image.parent.name) in KIND_WORDS,
                -len(image.parts),
            )

        try:
            return only_best(candidates, rank, parts[-1], self)
        except BadLabel:
            if not size:
                raise
        fitting = [image for image in candidates if _size(image) == size]
        return only_best(fitting, rank, parts[-1], self) if fitting else None


def _size(image: Path) -> tuple[int, ...]:
    with suppress(UserError), open_scene(image) as scene:
        return scene.width, scene.height
    return ()


def only_best(
    candidates: Sequence[Path], rank: Callable[[Path], tuple], wanted: str, folder: Folder
) -> Path:
    if len(candidates) == 1:
        return candidates[0]
    first, second = sorted(candidates, key=rank, reverse=True)[:2]
    if rank(first) == rank(second):
        choice = f"{quoted(wanted)} may be {folder.name_of(first)} or {folder.name_of(second)}"
        raise BadLabel("A name fits several images; remove one, or give its folder", choice)
    return first


def outermost(files: Sequence[Path]) -> list[Path]:
    depth = min((len(file.parts) for file in files), default=0)
    return [file for file in files if len(file.parts) == depth]


def by_stem(files: Iterable[Path]) -> dict[str, list[Path]]:
    index = defaultdict(list)
    for file in files:
        index[folded(file.stem)].append(file)
    return index


def shared_start(first: Iterable[str], second: Iterable[str]) -> int:
    count = 0
    for a, b in zip(first, second, strict=False):
        if a != b:
            break
        count += 1
    return count
