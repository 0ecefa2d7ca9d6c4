"""Build the example program pack from tabletop surveys."""

from hydrarig import Context
from hydrarig.envs.tabletop.reach import Reach
from hydrarig.packs.program.writer import ProgramWriter
from hydrarig.sft.example import ExampleSettings, scene_samples


def run(ctx: Context, settings: ExampleSettings) -> dict[str, float]:
    env, writer = Reach(), ProgramWriter(ctx.out / "pack")
    for scene in ctx.steps(len(settings.splits), writer=writer):
        for sample in scene_samples(env, scene, settings):
            writer.add(sample)
    print(f"pack digest: {writer.seal()}")
    return {"samples": 2 * len(settings.splits)}
