"""The error for a user's mistake, and the words in which messages name an option."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCHES = "all-dates amp cuda-graphs exact half int8 overwrite resume skip-missing tta"
_VALUED = (
    "aoi aoi-field bands batch boxes cfg-options class-field classes config counts data device "
    "epochs format gsd image-gsd imgsz launcher layer lists mode out point-size range rename "
    "draw precision report reviewed same-ground seed show-dir weights work-dir"
)
_KEYWORDS = {
    **{flag: flag.replace("-", "_") for flag in _VALUED.split()},
    **{flag: f"{flag.replace('-', '_')}=True" for flag in _SWITCHES.split()},
    "layer": "layers",
    "no-amp": "amp=False",
}
_CHOICES = "all|apart|cpu|crop|ignore|labels|once|only|resize|rotated|upright|yolo-\\w+"
# A command in backticks stays as it is.
_FLAG = re.compile(
    rf"`[^`]*`|(?<![^\s(])--([a-z8-]+)"
    rf"(?: ({_CHOICES})\b| ([\w.]+)=None|(?:(?<=bands)|(?<=range)) (\d+(?:,\d+)*|LOW,HIGH))?"
)
# A Path has made one slash of a URL's two. A password may hold a slash, but a port has only digits.
_URL = re.compile(r"\b[a-z][a-z0-9]+:/\S+", re.I)
_LOGIN = re.compile(r"^(\w+:/+)(?:[^/?#]*|[^/?#:]*:(?!\d+[/?#]).*?)@")
_OF_THE_FULL_PACKAGE = (
    "torch", "torchvision", "mmengine", "mmcv", "mmdet", "mmyolo", "sklearn", "matplotlib"
)  # fmt: skip
_is_in_shell = False


class UserError(Exception):
    """Something that the user can put right. The message says what was found and what to do.

    Messages are written with the command line's flags. In Python they name the keywords instead.
    """

    def __str__(self) -> str:
        return for_caller(_URL.sub(lambda url: without_credentials(url[0]), super().__str__()))


def without_credentials(url: str) -> str:
    """Return a URL less its login and its query. In S3's, a '?' is part of the name."""
    url = _LOGIN.sub(r"\1", url)
    return url if url.lower().startswith("s3:") else re.split("[?#]", url)[0]


def for_caller(message: str) -> str:
    """Return a message that names flags, as this caller should read it."""
    return message if _is_in_shell else _FLAG.sub(_as_keyword, message)


def _as_keyword(match: re.Match) -> str:
    flag, choice, cleared, numbers = match.groups()
    if flag not in _KEYWORDS:
        return match[0]
    value = f'="{choice}"' if choice else f'={{"{cleared}": None}}' if cleared else ""
    value = f"=[{numbers}]" if numbers else value
    return f"`{_KEYWORDS[flag]}{value}`"


@contextmanager
def in_shell() -> Iterator[None]:
    """Let messages name flags, in every thread."""
    global _is_in_shell
    before, _is_in_shell = _is_in_shell, True
    try:
        yield
    finally:
        _is_in_shell = before


@contextmanager
def naming_the_full_package() -> Iterator[None]:
    """Explain an import of what mmrs-lite lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _OF_THE_FULL_PACKAGE:
            raise
        raise UserError(
            "This needs the training libraries, which mmrs-lite leaves out. For the full package, "
            "mmrs, run `pip uninstall mmrs-lite`, and then `pip install .` in the clone."
        ) from None
