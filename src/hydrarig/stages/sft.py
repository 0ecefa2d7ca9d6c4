"""Fine-tune a vision-language model on a program pack, scoring it before and after."""

import json

from hydrarig import Context
from hydrarig.packs.program.dataset import ProgramDataset
from hydrarig.sft import model as models
from hydrarig.sft.encoding import EncodedSplit, Encoder
from hydrarig.sft.settings import SftSettings
from hydrarig.sft.training import Scorer, Trainer

# Frozen weights and caches. What training changes is in the trainer's state.
_COVERED = ("base", "model", "processor", "encoder", "train", "validation")


def run(ctx: Context, settings: SftSettings, seed: int) -> dict[str, float]:
    root = ctx.inputs["pack"] if "pack" in ctx.inputs else ctx.inputs["sft_example"] / "pack"
    train = ProgramDataset(
        root, "train", expected_digest=settings.pack_sha256, strict=settings.strict
    )
    local = ctx.inputs.get("model")
    name, revision = (None, None) if local else (settings.model, settings.revision)
    folder = local or models.download(settings.model, settings.revision)
    options = models.processor_options(folder, settings.processor)
    processor = models.load_processor(folder, options)
    base = models.load_base(folder, settings.dtype, ctx.device)
    encoder = Encoder(base, processor)
    model = models.add_adapter(base, settings)
    validation = EncodedSplit(train.with_split("validation"), encoder)

    def score() -> Scorer:
        scorer = Scorer(model, validation, settings.batch_size)
        for batch in ctx.steps(scorer.batches, scorer=scorer, ignore=_COVERED):
            scorer.step(batch)
        return scorer

    before = score()  # a new adapter changes nothing, so this is the pretrained model
    trainer = Trainer(model, EncodedSplit(train, encoder), settings, seed)
    for step in ctx.steps(settings.steps, trainer=trainer, ignore=_COVERED):
        ctx.log(loss=trainer.step(step))
    after = score()

    models.save_adapter(model, ctx.out / "adapter", name=name, revision=revision)
    record = {
        "version": 1,
        "pack_sha256": train.digest,
        "pack_counts": train.counts,
        "processor": options,
        "validation": after.rows,
    }
    (ctx.out / "sft.json").write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
    if not after.rows:
        print("The pack has no validation rows, so the model was not scored.")
        return {}
    return {
        "validation_loss": after.loss,
        "exact_match": after.exact_match,
        "validation_loss_before": before.loss,
        "exact_match_before": before.exact_match,
    }
