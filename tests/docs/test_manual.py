"""The manual against the code: its commands, flags, signatures and links."""

import argparse
import inspect
import re
import shlex
from pathlib import Path

import pytest

import mmrs
from mmrs.cli import build_parser

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("configs/*/README.md")),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
_FENCED = re.compile(r"^```.*?^```", re.M | re.S)


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for each in action.choices.values():
                yield from parsers(each)


def flags_of(parser):
    return {flag for action in parser._actions for flag in action.option_strings}


@each_page
def test_each_command_that_is_shown_parses(page):
    parser = build_parser()
    for line in re.findall(
        r"^ *mmrs (.*)", page.read_text(encoding="utf-8").replace("\\\n", " "), re.M
    ):
        if line.split()[0] in parser._subparsers._group_actions[0].choices:
            parser.parse_args(shlex.split(line.partition(" && ")[0], comments=True))


@each_page
def test_each_flag_that_is_named_exists(page):
    """With a command before it, it is one of that command's."""
    commands = {each.prog: flags_of(each) for each in parsers(build_parser())}
    scripts = "".join(path.read_text() for path in ROOT.glob("benchmarks/*.py"))
    every = set(re.findall(r'"(--[\w-]+)"', scripts)).union(*commands.values())
    for span in re.findall(r"`([^`]+)`", _FENCED.sub("", page.read_text(encoding="utf-8"))):
        words = span.removeprefix("mmrs ").split()
        named = (commands.get(" ".join(["mmrs", *words[:count]])) for count in (2, 1))
        if known := next(filter(None, named), every if span.startswith("--") else None):
            unknown = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", span)) - known
            assert not unknown - {"--cpus-per-gpu", "--cpus-per-task"}, span  # Slurm's own


@pytest.mark.parametrize(
    "name", [name for name in mmrs.__all__ if name not in ("Prediction", "UserError")]
)
def test_each_signature_is_the_functions_own(name):
    """The page gives every parameter that may be passed by place. `**` stands for the rest."""
    (shown,) = re.findall(rf"^`{name}\((.*?)\)`", (ROOT / "docs/api.md").read_text(), re.M)
    ours = inspect.signature(getattr(mmrs, name)).parameters.values()
    theirs = inspect.signature(eval(f"lambda {shown}: 0")).parameters.values()

    def described(parameters, kinds):
        return [(each.name, each.default) for each in parameters if each.kind in kinds]

    by_place, by_name = [inspect.Parameter.POSITIONAL_OR_KEYWORD], [inspect.Parameter.KEYWORD_ONLY]
    assert described(theirs, by_place) == described(ours, by_place)
    listed, keywords = described(theirs, by_name), described(ours, by_name)
    assert all(each in keywords for each in listed) and ("**" in shown or listed == keywords)


def test_every_option_of_the_detector_is_on_the_reference_page():
    page = (ROOT / "docs/api.md").read_text()
    assert [
        name for name in inspect.signature(mmrs.Detector).parameters if f"`{name}" not in page
    ] == ["model"]


def test_every_flag_has_a_help_text():
    actions = [(each.prog, action) for each in parsers(build_parser()) for action in each._actions]
    bare = [
        (prog, a.dest)
        for prog, a in actions
        if not (a.help or isinstance(a, argparse._SubParsersAction))
    ]
    assert not bare


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", _FENCED.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), link


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)", (ROOT / "docs/README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")} - {"README.md"}
