"""The DAC 2018 contest's layout: `<category><n>/<stem>.jpg` with `<stem>.xml` beside it."""

import re
from functools import partial
from pathlib import Path

from scnn.data.clip import Entry, Listing
from scnn.data.readers.voc import read_annotations
from scnn.data.readers.walking import leading_letters, name_within, walk
from scnn.video.frames import image_names

PREFIX_AND_NUMBER = re.compile(r"(.*?)(\d+)\D*")


def find(root: Path) -> Listing:
    """List the sequences under a folder."""
    if (root / "data_training").is_dir():
        root = root / "data_training"
    listing = Listing([], [], [])
    for folder, files in walk(root, listing.problems):
        images = {name.rpartition(".")[0]: name for name in image_names(files)}
        annotations = {name[:-4]: name for name in files if name.lower().endswith(".xml")}
        if not annotations:
            if images:
                listing.notes.append(f"{folder}: left out, {len(images)} images and no XML file")
            continue
        faults = [f"{folder / name}: no XML file beside it" for stem, name in images.items() if stem not in annotations]
        faults += [f"{folder / name}: no image beside it" for stem, name in annotations.items() if stem not in images]
        # Frames with another prefix are another run of numbers on the folder's timeline.
        runs: dict[str, dict[str, int]] = {}
        for stem in images:
            if (parts := PREFIX_AND_NUMBER.fullmatch(stem)) is None:
                faults.append(f"{folder / images[stem]}: its name has no frame number")
            elif stem in annotations:
                runs.setdefault(parts[1], {})[stem] = int(parts[2])
        listing.problems.extend(faults)
        video = name_within(root, folder)
        for prefix, numbers in runs.items():
            xml_names = tuple(annotations[stem] for stem in numbers)
            files_by_frame = [(frame, folder / name) for frame, name in enumerate(xml_names)]
            entry = Entry(
                name=f"{video}/{prefix}" if prefix and len(runs) > 1 else video,
                category=leading_letters(folder.name),
                video=video,
                source=folder,
                images=tuple(images[stem] for stem in numbers),
                label_files=tuple(f"{folder}/{name}" for name in xml_names),
                read_labels=partial(read_annotations, files_by_frame, scaled=False),
                start=None,
                numbers=tuple(numbers.values()),
            )
            listing.entries.append(entry)
    return listing
