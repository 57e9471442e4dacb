"""mmengine imports yapf, which writes a cache of its grammar in place at its first import.

Ranks that start together on a fresh machine would read each other's half-written file.
"""

from functools import partial
from typing import Any


def skip_cache(driver: Any) -> None:
    driver.load_grammar = partial(driver.load_grammar, save=False, force=True)
