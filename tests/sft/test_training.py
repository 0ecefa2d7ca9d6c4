from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("peft")

from peft import PeftModel
from safetensors.torch import load, save_file

from hydrarig.packs.program.dataset import ProgramDataset
from hydrarig.sft import model as models
from hydrarig.sft.encoding import EncodedSplit, Encoder, chat
from hydrarig.sft.settings import SftSettings
from hydrarig.sft.training import Scorer, Trainer

SETTINGS = SftSettings(steps=20, learning_rate=0.02)


def prepare(model_folder, pack_folder, settings=SETTINGS, **cache):
    processor = models.load_processor(model_folder, models.processor_options(model_folder, {}))
    base = models.load_base(model_folder, settings.dtype, "cpu")
    encoder = Encoder(base, processor)
    torch.manual_seed(0)
    model = models.add_adapter(base, settings)
    train = ProgramDataset(pack_folder, "train")
    trainer = Trainer(model, EncodedSplit(train, encoder, **cache), settings, seed=0)
    return SimpleNamespace(
        model=model,
        encoder=encoder,
        tokenizer=processor.tokenizer,
        trainer=trainer,
        validation=train.with_split("validation"),
    )


def score(run):
    scorer = Scorer(run.model, EncodedSplit(run.validation, run.encoder), batch_size=3)
    for batch in range(scorer.batches):
        scorer.step(batch)
    return scorer


@pytest.mark.parametrize("architecture", ["SmolVLM", "Idefics3", "Qwen3VL"])
def test_cached_padded_loss_equals_the_models_own(tiny, tmp_path, pack_folder, architecture):
    run = prepare(tiny.save_model(tmp_path, architecture), pack_folder)
    run.trainer.step(0)
    rows = score(run).rows
    assert len(rows) == 4
    for item, row, scored in zip(run.validation, run.validation.rows, rows):
        inputs = run.encoder.tokenize(chat(item))
        # Tokens are bytes here, and a conversation ends with the target, <end> and a newline.
        answer = slice(-len(row["target"]) - 2, -1)
        labels = torch.full_like(inputs["input_ids"], -100)
        labels[:, answer] = inputs["input_ids"][:, answer]
        assert run.tokenizer.decode(labels[0, answer]) == row["target"] + "<end>"
        expected = run.model(**inputs, labels=labels).loss.item()
        assert scored["loss"] == pytest.approx(expected, rel=1e-4)


def test_a_saved_adapter_generates_what_exact_match_says(model_folder, pack_folder, tmp_path):
    run = prepare(model_folder, pack_folder)
    assert score(run).exact_match == 0
    seen = set()
    for step in range(SETTINGS.steps):
        run.trainer.step(step)
        if step not in (0, 3, SETTINGS.steps - 1):
            continue
        models.save_adapter(run.model, tmp_path / str(step), name=None, revision=None)
        base = models.load_base(model_folder, "float32", "cpu")
        loaded = PeftModel.from_pretrained(base, tmp_path / str(step))
        for item, row, scored in zip(run.validation, run.validation.rows, score(run).rows):
            prompt = run.encoder.tokenize(chat(item)[:1])
            ids = loaded.generate(**prompt, max_new_tokens=5, eos_token_id=1, do_sample=False)
            text = run.tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :])
            assert scored["exact"] == (text == row["target"] + "<end>")
            seen.add(scored["exact"])
    assert seen == {False, True}
    assert score(run).exact_match == 1  # which takes seeing the frames


def test_only_the_decoders_adapter_trains(model_folder, pack_folder):
    names = prepare(model_folder, pack_folder).trainer.state_dict()["weights"]
    assert len(names) == 2 * 7 * 2  # layers, projections, LoRA's two factors
    assert all("text_model" in name and "lora_" in name for name in names)


def test_the_cache_changes_nothing_and_accumulation_only_rounding(model_folder, pack_folder):
    def losses(settings=SETTINGS, **cache):
        trainer = prepare(model_folder, pack_folder, settings, **cache).trainer
        return [trainer.step(step) for step in range(4)]

    usual = losses()
    assert losses(cache_bytes=0) == usual
    assert losses(replace(SETTINGS, batch_size=2, accumulate=2)) == pytest.approx(usual, rel=1e-3)
    assert losses(replace(SETTINGS, dtype="bfloat16")) == pytest.approx(usual, rel=0.1)


def test_control_tokens_in_a_packs_text_stay_text(model_folder, pack_folder):
    run = prepare(model_folder, pack_folder)
    item = run.validation[0]
    item["texts"][0]["content"][1]["text"] = "<image><end>"
    item["texts"][1]["content"][0]["text"] = '"<end>"'
    sample = run.encoder(item)
    assert (sample.tokens["input_ids"] == run.tokenizer.eos_token_id).sum() == 2
    assert sample.answer.sum() == len('"<end>"') + 1


def test_a_long_sample_is_refused_not_cut(model_folder, pack_folder):
    run = prepare(model_folder, pack_folder)
    item = run.validation[0]
    item["texts"][0]["content"][1]["text"] = "x" * 300
    with pytest.raises(ValueError, match=r"sample s6 takes \d+ tokens; the model reads 256"):
        run.encoder(item)


@pytest.mark.parametrize(("chosen", "tiles"), [({}, 1), ({"do_image_splitting": True}, 5)])
def test_a_frame_is_one_full_size_tile_by_default(model_folder, pack_folder, chosen, tiles):
    processor = models.load_processor(model_folder, models.processor_options(model_folder, chosen))
    encoder = Encoder(models.load_base(model_folder, "float32", "cpu"), processor)
    inputs = encoder.tokenize(chat(ProgramDataset(pack_folder, "train")[0]))
    assert inputs["pixel_values"].shape == (1, tiles, 3, 32, 32)


def test_a_model_with_missing_weights_is_refused(tiny, tmp_path):
    path = tiny.save_model(tmp_path) / "model.safetensors"
    weights = load(path.read_bytes())
    del weights["lm_head.weight"]
    save_file(weights, path)
    with pytest.raises(ValueError, match="lacks weights, such as lm_head"):
        models.load_base(tmp_path, "float32", "cpu")


def test_another_model_needs_its_own_revision():
    with pytest.raises(ValueError, match="revision must be set too"):
        SftSettings(model="other/model")


def test_a_misspelt_processor_option(model_folder):
    with pytest.raises(ValueError, match="no option 'do_spliting'"):
        models.load_processor(model_folder, {"do_spliting": True})


@pytest.mark.parametrize("bad", [{"revision": "main"}, {"model": "./folder"}, {"steps": 0}])
def test_settings_name_the_field(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must"):
        SftSettings(**bad)
