"""The `data` stage for a pack sealed elsewhere: verify it and take a copy."""

import shutil

from hydrarig import Context
from hydrarig.packs.audit import check_episodes
from hydrarig.packs.preview import preview
from hydrarig.packs.problems import Purpose, refuse
from hydrarig.packs.reader import EpisodePack
from hydrarig.packs.seal import MANIFEST


def run(ctx: Context, purpose: Purpose = "training", digest: str | None = None) -> dict[str, float]:
    source, folder = ctx.inputs["source"], ctx.out / "pack"
    if (source / "pack" / MANIFEST).exists():  # the folder of another data stage
        source /= "pack"
    original = EpisodePack(source, purpose, digest)
    for name in (MANIFEST, *original.manifest["files"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, folder / name)
    # The copy is what later stages read, so the copy is what is checked.
    pack = EpisodePack(folder, "evaluation", original.digest)
    problems, counts = check_episodes(folder, pack.manifest, purpose)
    refuse(problems)
    steps = counts["steps"] or pack.meta.get("steps", counts["frames"])
    return {**preview(pack, ctx.out / "preview.png"), "steps": steps}
