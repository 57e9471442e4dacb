"""Link a SIMD folder's training images into a new one, with every third as its test list.

Usage: holdout.py SIMD_FOLDER NEW_FOLDER
"""

import sys
from pathlib import Path

source, target = (Path(argument).resolve() for argument in sys.argv[1:])
names = sorted(
    name
    for split in ("training", "validation")
    for name in (source / f"{split}.txt").read_text().split()
)
(target / "images").mkdir(parents=True)
for image in map(Path, names):
    for file in (image, image.with_suffix(".txt")):
        (target / file).symlink_to(source / file)
(target / "simd-classes.txt").symlink_to(source / "simd-classes.txt")
(target / "testing.txt").write_text("\n".join(names[::3]))
del names[::3]
(target / "training.txt").write_text("\n".join(names))
