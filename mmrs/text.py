"""Numbers, lists and tables in words, for messages and the terminal."""

from collections.abc import Sequence

from rich.cells import cell_len


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {plural or noun + 's'}"


def first_few(items: Sequence[str], most: int, separator: str = ", ", last: str = " ") -> str:
    """Join the first items, and say after `last` how many more there are."""
    more = f"{last}and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def aligned(cells: Sequence[str], is_left: bool) -> list[str]:
    """Pad a column of users' text, in any script, to one width."""
    cells = list(map(one_line, cells))
    width = max(map(cell_len, cells))
    pads = ((cell, " " * (width - cell_len(cell))) for cell in cells)
    return [cell + pad if is_left else pad + cell for cell, pad in pads]


def format_table(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> str:
    """Set the columns whose numbers are in `left` to the left, and the others to the right."""
    columns = (aligned(cells, n in left) for n, cells in enumerate(zip(*rows, strict=True)))
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
