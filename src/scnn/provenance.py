"""Digests of source code, so that an edit never returns a result of the code before it.

Comments, docstrings and layout do not count.
"""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from threading import Lock
from typing import Any

from scnn.errors import UserError
from scnn.files import content_digest, digest
from scnn.targets import foreign_parts, resolve_target

PACKAGE = Path(__file__).parent
PARSING = Lock()  # Python 3.11's parser can fail if two threads use it at once


def code_digest(path: Path) -> str:
    """Digest what a source file does."""
    if path.suffix == ".h":
        return digest(re.sub(r"//.*", "", path.read_text()).split())
    if path.suffix != ".py":
        return content_digest(path)
    return _python_digest(path.read_bytes())


@cache
def _python_digest(source: bytes) -> str:
    with PARSING:
        tree = ast.parse(source)
    for node in ast.walk(tree):
        is_definition = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        if is_definition and ast.get_docstring(node, clean=False) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return digest(ast.unparse(tree))


@cache
def package_code(*patterns: str) -> str:
    """Digest those of scnn's files that match the patterns, as they were when this process first asked."""
    return digest([code_digest(path) for pattern in patterns for path in sorted(PACKAGE.glob(pattern))])


def users_code(description: Any, part: str) -> str | None:
    """Digest the modules that define a description's foreign targets, and the user's modules that those import."""
    files: dict[str, Path] = {}
    for foreign in foreign_parts(description):
        defining = inspect.getmodule(resolve_target(foreign, part))
        if defining is sys.modules["__main__"] and not hasattr(defining, "__file__"):
            raise UserError(f"{foreign['_target_']} is in no file, so an edit to it would go unnoticed; move it to one")
        for name in (foreign["_target_"].rpartition(".")[0], getattr(defining, "__name__", "")):
            if path := getattr(sys.modules.get(name), "__file__", None):
                _collect(name, Path(path), files)
    return digest({name: _digest_as_imported(name, path) for name, path in files.items()}) if files else None


def _digest_as_imported(name: str, path: Path) -> str:
    """Refuse a module that was edited after its import, since its old code would train under the new code's name."""
    now = code_digest(path)
    if (spec := getattr(sys.modules.get(name), "__spec__", None)) is not None:
        imported = vars(spec).setdefault("scnn_digest", now)  # a reload makes a new spec
        if imported != now:
            raise UserError(f"{path} has changed since it was imported; reload it, or start again")
    return now


def _collect(name: str, path: Path, files: dict[str, Path]) -> None:
    if name in files:
        return
    files[name] = path
    if path.suffix == ".py" and not is_library(path):
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        for imported in _imports(path, package):
            # Looked up as files: what a process happens to have imported must not change the digest.
            stems = (Path(folder, *imported.split(".")) for folder in sys.path)
            places = (place for stem in stems for place in (stem / "__init__.py", Path(f"{stem}.py")))
            if (imported_path := next(filter(Path.is_file, places), None)) and not is_library(imported_path):
                _collect(imported, imported_path, files)


def is_library(path: Path) -> bool:
    """Tell whether a file belongs to scnn, to Python or to an installed package."""
    homes = (PACKAGE, Path(ast.__file__).parent)
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(map(path.is_relative_to, homes))


def _imports(path: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
