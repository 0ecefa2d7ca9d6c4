"""The adapter's own logic, against stand-ins that keep the contracts of Cosmos's classes."""

import sys
from types import SimpleNamespace

import pytest
import torch
from omegaconf import DictConfig

from hydrarig.packs.program import cosmos
from hydrarig.packs.program.dataset import ProgramDataset

SEQUENCES = ("input_ids", "labels", "token_mask", "attention_mask")


def node(**content):
    return DictConfig(content, flags={"allow_objects": True})


class Processor:
    def __init__(self, processor):
        self.length = processor

    def process(self, item):
        return dict.fromkeys(SEQUENCES, torch.arange(self.length))


class Collator:
    def collate(self, samples):
        [sample] = samples
        padded = {key: torch.nn.functional.pad(sample[key], (0, 11))[None] for key in SEQUENCES}
        return {key: [value] for key, value in sample.items()} | padded


@pytest.fixture(autouse=True)
def framework(monkeypatch):
    modules = {
        "callbacks.cosmos_dataloader_state": {"CosmosDataLoaderStateCallback": "callback"},
        "data.generator.dataflow": {"MapDistributor": "distributor"},
        "utils.lazy_config": {"LazyCall": lambda target: lambda **kw: node(_target_=target, **kw)},
        "configs.base.reasoner.experiment": {
            "videophy2_dataflow_roles": SimpleNamespace(VideoPhy2Processor=Processor),
            "dataflow_roles": SimpleNamespace(VLMCollator=Collator),
        },
    }
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, f"cosmos_framework.{name}", SimpleNamespace(**members))


def build(call):
    return call["_target_"](**{key: call[key] for key in call if key != "_target_"})


def test_a_configured_loader_gives_tagged_unpadded_batches_and_can_resume(pack):
    loader = {
        "processor": {"_target_": "theirs", "processor": 5},
        "batcher": {"pool_size": 16, "max_batch_size": 4, "max_tokens": 99},
        "num_workers": 2,
        "persistent_workers": True,
        "prefetch_factor": 2,
    }
    config = node(dataloader_train=loader, dataloader_val=loader, trainer={"callbacks": {}})
    cosmos.configure(config, pack.seal(), expected_digest=pack.digest)

    callback = config.trainer.callbacks.dataloader_state
    assert callback.name == config.dataloader_train.distributor.name == "tancho_program_train"
    for loader, first in ((config.dataloader_train, "a"), (config.dataloader_val, "c")):
        assert loader.batcher == {"pool_size": 1, "max_batch_size": 1, "max_tokens": 99}
        assert not (loader.num_workers or loader.persistent_workers or loader.prefetch_factor)
        assert (loader.distributor.seed, loader.distributor.shuffle) == (42, True)
        item = build(loader.distributor.dataset)[0]
        batch = build(loader.collator).collate([build(loader.processor).process(item)])
        assert (batch["tancho_sample_id"], batch["tancho_role"]) == ([first], ["reasoner"])
        assert all(batch[key].tolist() == [[0, 1, 2, 3, 4]] for key in SEQUENCES)


def test_the_collator_takes_one_sample(pack):
    sample = cosmos.ProgramProcessor(5).process(ProgramDataset(pack.seal(), "train")[0])
    with pytest.raises(ValueError, match="exactly one sample, got 2"):
        cosmos.ProgramCollator().collate([sample, sample])
