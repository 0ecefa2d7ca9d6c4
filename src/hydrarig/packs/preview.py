"""A first look at a pack: its counts, and a picture of its first train episode."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from hydrarig.packs.problems import SPLITS
from hydrarig.packs.reader import EpisodePack
from hydrarig.packs.shards import Array

WIDTH, MARGIN, TRACE_HEIGHT, MAX_TRACES, THUMBNAILS = 960, 250, 36, 32, 8


def preview(pack: EpisodePack, picture: Path) -> dict[str, float]:
    """Print a summary and save `picture`. Returns the episode counts and the rate."""
    counts = {f"{split}_episodes": pack.count(split) for split in SPLITS}
    title = ", ".join(f"{pack.count(split)} {split}" for split in SPLITS)
    print(f"Episodes: {title}, at {pack.fps:g} Hz. Rows: {pack.shapes}")
    names = pack.meta.get("action_names") or []
    if names:
        print(f"Actions: {', '.join(names)}")
    episode = next(episodes[0] for split in SPLITS if (episodes := pack.episodes(split)))
    panels = [_caption(f"episode {episode.id}   ({title}; {pack.fps:g} Hz)")]
    if (frames := episode.frames) is not None:
        nearness = np.where(
            frames.depth > 0, 255 - 215 * frames.depth / (frames.depth.max() or 1), 0
        )
        panels += [_strip(frames.rgb), _strip(nearness.astype(np.uint8))]
    for camera, video in (episode.videos or {}).items():
        panels += [_caption(camera), _strip(video)]
    if episode.actions is not None:
        for column, values in enumerate(episode.actions.T[:MAX_TRACES]):
            panels.append(_trace(names[column] if names[column:] else f"action {column}", values))
    Image.fromarray(np.vstack([np.asarray(panel) for panel in panels])).save(picture)
    return {"episodes": sum(counts.values()), **counts, "fps": pack.fps}


def _caption(text: str, height: int = 20) -> Image.Image:
    panel = Image.new("RGB", (WIDTH, height), "white")
    ImageDraw.Draw(panel).text((6, 4), text, fill="black")
    return panel


def _strip(pictures: Array) -> Image.Image:
    chosen = pictures[np.linspace(0, len(pictures) - 1, THUMBNAILS).round().astype(int)]
    strip = Image.fromarray(np.hstack(list(chosen))).convert("RGB")
    height = max(1, WIDTH * strip.height // strip.width)
    return strip.resize((WIDTH, height), Image.Resampling.NEAREST)


def _trace(name: str, values: Array) -> Image.Image:
    low, high = float(values.min()), float(values.max())
    panel = _caption(f"{name[:40]}\n{low:.4g} to {high:.4g}", TRACE_HEIGHT)
    values = values[:: max(1, len(values) // (4 * WIDTH))]
    heights = (values - low) / (high - low) if high > low else np.full(len(values), 0.5)
    xs = np.linspace(MARGIN, WIDTH - 6, len(values))
    ys = (TRACE_HEIGHT - 4) - heights * (TRACE_HEIGHT - 8)
    ImageDraw.Draw(panel).line(list(zip(xs.tolist(), ys.tolist())), fill=(31, 95, 170))
    return panel
