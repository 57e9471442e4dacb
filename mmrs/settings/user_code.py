"""Digests of the user's own code that a config uses, so that an edited block is another run.

A digest is of one class, function or constant, without its comments, docstrings and layout. Only
those that the config reaches by name count, so a new block beside an old one changes nothing.
"""

import ast
import hashlib
import json
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mmrs.settings.recording import differing, training_settings

if TYPE_CHECKING:
    from mmengine import Config

_LIBRARIES = ("mmrs", "mmcv", "mmdet", "mmengine", "mmyolo", "timm", "torch", "torchvision")
_ON_IMPORT = "(on import)"
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


class _Statement(NamedTuple):
    """One at the top level of a module."""

    key: str
    source: str
    defines: set[str]
    mentions: set[str]
    always_counts: bool


def is_library(module: str) -> bool:
    """Whether a module is of mmrs or of a library that it is built on."""
    return module.partition(".")[0] in _LIBRARIES


def user_code(cfg: "Config") -> dict[str, str]:
    """A digest by name, such as 'blocks.Gate', of each piece of the user's that the run uses."""
    settings = training_settings(cfg)
    imports = settings.pop("custom_imports.imports", None) or []
    words = set(re.findall(r"\w+", json.dumps(list(settings.values()))))
    entries = [*([imports] if isinstance(imports, str) else imports), *_registering(words)]
    statements = [
        statement
        for module, tree in _parse_with_imports(entries).items()
        for statement in _statements(module, tree)
    ]
    sources: dict[str, str] = {}
    for statement in _reached(statements, words):
        sources[statement.key] = sources.get(statement.key, "") + statement.source
    return {key: hashlib.sha256(text.encode()).hexdigest()[:12] for key, text in sources.items()}


def code_changes(run: Mapping[str, Any], now: Mapping[str, str]) -> list[str]:
    """How the user's code differs from a recorded run's. Runs before format 4 recorded none."""
    before = run.get("user_code", now)
    edited = [key for key in differing(before, now) if key in before and key in now]
    # What is only added or gone follows from an edit, if there is one to name.
    return [f"the code of {key} has changed" for key in edited or differing(before, now)]


def _registering(names: set[str]) -> Iterator[str]:
    """The modules that have put a class of one of these names into any of mmengine's registries."""
    import mmengine.registry

    registries = [r for r in vars(mmengine.registry).values() if hasattr(r, "module_dict")]
    registries = [r for r in registries if not isinstance(r, type)]
    while registries:
        registry = registries.pop()
        registries += registry.children.values()
        for name in names & registry.module_dict.keys():
            yield registry.module_dict[name].__module__


def _parse_with_imports(entries: Iterable[str]) -> dict[str, ast.Module]:
    """These modules, and what they import from their own packages or from outside any library."""
    waiting = [name for name in entries if not is_library(name)]
    packages = {name.partition(".")[0] for name in waiting}
    trees: dict[str, ast.Module] = {}
    while waiting:
        name = waiting.pop()
        if name in trees or not (file := _source_file(name, packages)):
            continue
        trees[name] = ast.parse(file.read_bytes())
        package = name if file.stem == "__init__" else name.rpartition(".")[0]
        waiting += [name.rpartition(".")[0], *_imported(trees[name], package)]
    return dict(sorted(trees.items()))


def _source_file(module: str, packages: set[str]) -> Path | None:
    """A module's file, if it is the user's. Nothing is imported to find it."""
    top, *inner = module.split(".")
    if not top or is_library(top):
        return None
    if top in sys.modules:
        file, folders = (getattr(sys.modules[top], name, None) for name in ("__file__", "__path__"))
    elif spec := find_spec(top):
        file, folders = spec.origin, spec.submodule_search_locations
    else:
        return None
    options = [Path(file)] if file and not inner else []
    if folders and inner:
        for folder in folders:
            options += Path(folder, *inner, "__init__.py"), Path(folder, *inner).with_suffix(".py")
    path = next((path for path in options if path.suffix == ".py" and path.is_file()), None)
    return path if path and (top in packages or not _is_installed(path)) else None


def _is_installed(path: Path) -> bool:
    is_in_packages = bool({"site-packages", "dist-packages"} & set(path.parts))
    return is_in_packages or path.is_relative_to(sysconfig.get_path("stdlib"))


def _imported(tree: ast.Module, package: str) -> Iterator[str]:
    """The names that a module imports, any of which may be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _statements(module: str, tree: ast.Module) -> Iterator[_Statement]:
    _remove_docstrings(tree)
    for node in tree.body:
        source, mentions = ast.unparse(node), _mentions([node])
        if isinstance(node, _DEFINITIONS):
            # A decorator may register it under another name, or in place of a library's class.
            names, is_forced = {node.name, *_texts(node.decorator_list)}, _is_forced(node)
            yield _Statement(f"{module}.{node.name}", source, names, mentions, is_forced)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "module", None)
            for alias in node.names:
                name, source = alias.asname or alias.name, f"{origin} {alias.name}"
                yield _Statement(f"{module}.{name}", source, {name}, {alias.name}, False)
        elif assigned := _assigned_names(node):
            yield _Statement(f"{module}.{min(assigned)}", source, assigned, mentions, False)
        # A script's own statements start the run, and are not a part of it.
        elif module not in ("__main__", "__mp_main__") and not source.startswith("if __name__"):
            yield _Statement(f"{module} {_ON_IMPORT}", source, set(), mentions, True)


def _reached(statements: list[_Statement], words: set[str]) -> list[_Statement]:
    """The statements that define one of these words, or a word that such a statement mentions."""
    while True:
        reached = [each for each in statements if each.always_counts or each.defines & words]
        mentioned = words.union(*(each.mentions for each in reached))
        if mentioned == words:
            return reached
        words = mentioned


def _remove_docstrings(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            del node.body[0]


def _mentions(nodes: Iterable[ast.AST]) -> set[str]:
    """Text counts too, since a registry builds a class by its name."""
    inner = [each for node in nodes for each in ast.walk(node)]
    names = {each.id for each in inner if isinstance(each, ast.Name)}
    return names | {each.attr for each in inner if isinstance(each, ast.Attribute)} | _texts(nodes)


def _texts(nodes: Iterable[ast.AST]) -> set[str]:
    constants = [n.value for node in nodes for n in ast.walk(node) if isinstance(n, ast.Constant)]
    return {value.rpartition(".")[2] for value in constants if isinstance(value, str)}


def _is_forced(node: ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Whether it is registered with `force=True` in place of a library's class of its name."""
    if not any("force=True" in ast.unparse(each) for each in node.decorator_list):
        return False
    names = {node.name, *_texts(node.decorator_list)}
    libraries = [module for name, module in list(sys.modules.items()) if is_library(name)]
    return any(names & vars(module).keys() for module in libraries if module)


def _assigned_names(node: ast.stmt) -> set[str]:
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return set()
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    parts = [part for target in targets for part in ast.walk(target)]
    if any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts):
        return set()  # it changes something that was there before
    return {part.id for part in parts if isinstance(part, ast.Name)}
