"""Write synthetic clips in which night falls, each with a table of its frames' classes."""

from pathlib import Path

from scnn.data import demo

for seed in range(12):
    frames, _ = demo.render("car", seed)
    nightfall = 8 + 2 * seed
    frames[nightfall:] //= 3
    path = Path("clips", f"clip{seed}.mp4")
    demo.write_video(path, frames)
    rows = [f"{frame},{'day' if frame < nightfall else 'night'}" for frame in range(len(frames))]
    path.with_suffix(".csv").write_text("\n".join(["frame,label", *rows, ""]))
