"""The `data` stage for a user's dataset: import it into a sealed pack."""

from hydrarig import Context
from hydrarig.packs.importers.base import Import, Importer
from hydrarig.packs.preview import preview
from hydrarig.packs.reader import EpisodePack


def run(ctx: Context, importer: Importer) -> dict[str, float]:
    with importer.open(ctx.inputs["source"]) as recording:
        job = Import(importer, recording, ctx.out / "pack")
        # Each step reads its episode afresh, whatever files the reader keeps open.
        for number in ctx.steps(len(job), writer=job.writer, ignore=["job", "recording"]):
            job.step(number)
        steps = job.finish()
    pack = EpisodePack(ctx.out / "pack", "evaluation")
    return {**preview(pack, ctx.out / "preview.png"), "steps": steps}
