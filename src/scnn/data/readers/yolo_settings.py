"""The YAML file of a YOLO export, and the lists of classes that stand in for it."""

from pathlib import Path
from typing import Any

import yaml

from scnn.data.readers.files import read_text, reading
from scnn.data.readers.tree import Tree
from scnn.errors import UserError, first_line

USUAL_NAMES = ("data.yaml", "dataset.yaml", "data.yml")
CLASS_LISTS = ("obj.names", "classes.txt")


def read_yaml(path: Path) -> dict[str, Any]:
    """Parse a YAML file. One that holds no keys counts as empty."""
    try:
        settings = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{path}: broken YAML ({first_line(error)})") from error
    return settings if isinstance(settings, dict) else {}


def yaml_files(tree: Tree) -> list[Path]:
    """List the files that describe a dataset, whatever their names. Broken ones count only under a usual name."""

    def describes_a_dataset(path: Path) -> bool:
        try:
            return bool({"names", "kpt_shape", "train"} & read_yaml(path).keys())
        except UserError:
            return path.name in USUAL_NAMES

    paths = (folder / name for folder, names in tree.files.items() for name in sorted(names))
    return [path for path in paths if path.suffix.lower() in (".yaml", ".yml") and describes_a_dataset(path)]


def files_for(folder: Path, candidates: list[Path], tree: Tree) -> list[Path]:
    """Return the files that describe a folder's labels: the nearest YAML files above it, and a list of classes."""
    nearest = next(
        (found for above in (folder, *folder.parents) if (found := [p for p in candidates if p.parent == above])),
        candidates if len(candidates) == 1 else [],
    )
    usual = [path for path in nearest if path.name in USUAL_NAMES]
    return [*(usual[:1] or nearest), *filter(None, [tree.nearest_above(folder, CLASS_LISTS)])]


def classes_and_keypoints(paths: list[Path]) -> tuple[dict[int, str], bool]:
    """Return the classes' names, and whether rows go on with keypoints."""
    described = {path: _from_yaml(path) for path in paths if path.name not in CLASS_LISTS}
    classes, has_keypoints = next(iter(described.values()), ({}, False))
    if any(other != (classes, has_keypoints) for other in described.values()):
        raise UserError(f"{' and '.join(map(str, described))} describe it differently; name the right one data.yaml")
    if not classes and paths and paths[-1].name in CLASS_LISTS:
        classes = dict(enumerate(map(str.strip, read_text(paths[-1]).rstrip().splitlines())))
    return classes, has_keypoints


def _from_yaml(path: Path) -> tuple[dict[int, str], bool]:
    with reading(path, "YOLO settings"):
        settings = read_yaml(path)
        names = settings.get("names") or []
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        classes = {int(key): str(name) for key, name in pairs if not isinstance(name, list | dict)}
        return classes, "kpt_shape" in settings
