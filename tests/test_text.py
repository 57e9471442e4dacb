import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from mmrs.text import counted, first_few, format_table


def test_numbers_and_lists_in_words():
    assert [counted(n, "band") for n in (0, 1, 1200)] == ["0 bands", "1 band", "1,200 bands"]
    assert counted(2, "class", "classes") == "2 classes"
    assert [first_few("abc", most) for most in (2, 3)] == ["a, b and 1 more", "a, b, c"]


@given(st.lists(st.tuples(st.text("a船\n\x1b", max_size=5), st.integers(0, 999)), min_size=1))
def test_figures_end_in_one_column_whatever_the_names(rows):
    lines = format_table([(name, str(number)) for name, number in rows]).split("\n")
    assert [line.split()[-1] for line in lines] == [str(number) for _, number in rows]
    widths = {sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) for line in lines}
    assert len(widths) == 1 and all(map(str.isprintable, lines))
