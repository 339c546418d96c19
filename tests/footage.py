"""Videos, image folders and label files for the tests."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from scnn.data import demo
from scnn.data.labels import Shape
from scnn.data.readers.text_formats import read_rows


def write_video(path, frames, *, times=None, rotation=0, options=None):
    """Lossless, so that twins decode to the same pixels. `times` are in milliseconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream("libx264rgb", 25, {"qp": "0", "preset": "ultrafast"})
        stream.pix_fmt = "rgb24"
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            if not index:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts, frame.time_base = 40 * index if times is None else times[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_images(folder, count, name="{:04}.jpg", first=1, size=(32, 24)):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(first, first + count):
        Image.new("RGB", size, (number % 256,) * 3).save(folder / name.format(number))


def write_sequence(folder, count, truth="groundtruth_rect.txt", images="img", **options):
    write_images(folder / images, count, **options)
    (folder / truth).write_text("2,3,8,9\n" * count)
    return folder


def write_dataset(root, length=24, alike=False):
    for seed in range(3):
        kind = ("car", "boat")[seed % 2]
        frames, boxes = demo.render("car", 0, length) if alike else demo.render(kind, seed, length)
        if alike:  # an exact copy would count as the same video
            frames = frames.clip(0, 243) + np.uint8(6 * seed)
        np.savetxt(write_video(root / kind / f"clip{seed}.mp4", frames).with_suffix(".txt"), boxes, "%.2f", ",")
    return root


def dac_xml(*boxes):
    edges = "<object><bndbox><xmax>{2}</xmax><xmin>{0}</xmin><ymax>{3}</ymax><ymin>{1}</ymin></bndbox></object>"
    return f"<annotation>{''.join(edges.format(*box) for box in boxes)}</annotation>"


def read_boxes(path):
    """Of a file with a row for each frame."""
    rows = sum(line[:1].isdigit() or line[:1] in tuple("N-n") for line in path.read_text().splitlines())
    return read_rows(path, Shape(rows, 2000, 1000)).single()[0]


def write_yuv(path, frames, rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "0", "preset": "ultrafast", "g": "10"})
        stream.height, stream.width = frames.shape[1:3]
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))
        container.mux(stream.encode())
    return path
