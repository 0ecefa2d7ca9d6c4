"""Feeding a program pack to NVIDIA's cosmos-framework, which is imported only when used.

The processor and collator wrap Cosmos's own, so that a saved config can name them.
"""

from pathlib import Path
from typing import Any

from hydrarig.packs.problems import check_purpose
from hydrarig.packs.program.dataset import ProgramDataset

SEED = 42


class ProgramProcessor:
    """Cosmos's VideoPhy2Processor, also passing on each sample's id, role and profile."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        from cosmos_framework.configs.base.reasoner.experiment import videophy2_dataflow_roles

        self._inner = videophy2_dataflow_roles.VideoPhy2Processor(*args, **kwargs)

    def process(self, item: dict[str, Any]) -> dict[str, Any]:
        tags = {key: item[key] for key in ("tancho_role", "tancho_profile")}
        return {**self._inner.process(item), "tancho_sample_id": item["__key__"], **tags}


class ProgramCollator:
    """Cosmos's VLMCollator for a single sample, without its padding."""

    def __init__(self) -> None:
        from cosmos_framework.configs.base.reasoner.experiment import dataflow_roles

        self._inner = dataflow_roles.VLMCollator()

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        if len(samples) != 1:
            raise ValueError(f"a batch must hold exactly one sample, got {len(samples)}")
        padded, end = self._inner.collate(samples), len(samples[0]["input_ids"])
        sequences = ("input_ids", "labels", "token_mask", "attention_mask")
        return padded | {key: padded[key][:, :end] for key in sequences}


def configure(
    config: Any,
    root: Path | str,
    purpose: str = "training",
    *,
    expected_digest: str | None = None,
    strict: bool = False,
) -> None:
    """Point a Cosmos experiment's two loaders at a pack, in place, so that training resumes."""
    from cosmos_framework.callbacks.cosmos_dataloader_state import CosmosDataLoaderStateCallback
    from cosmos_framework.data.generator.dataflow import MapDistributor
    from cosmos_framework.utils.lazy_config import LazyCall

    check_purpose(purpose)
    pack = {
        "root": str(Path(root).resolve()),
        "purpose": purpose,
        "expected_digest": expected_digest,
        "strict": strict,
    }
    loaders = {"train": config.dataloader_train, "validation": config.dataloader_val}
    for split, loader in loaders.items():
        dataset = LazyCall(ProgramDataset)(split=split, **pack)
        loader.distributor = LazyCall(MapDistributor)(
            dataset=dataset, name=f"tancho_program_{split}", seed=SEED, shuffle=True
        )
        loader.processor["_target_"] = ProgramProcessor
        loader.collator = LazyCall(ProgramCollator)()
        # A pool or a prefetching worker holds samples that a checkpoint would count as seen.
        loader.batcher.pool_size = loader.batcher.max_batch_size = 1
        loader.num_workers, loader.persistent_workers, loader.prefetch_factor = 0, False, None
    # Under any other name than the distributor's, the data would silently start again.
    state = LazyCall(CosmosDataLoaderStateCallback)(name=config.dataloader_train.distributor.name)
    config.trainer.callbacks.dataloader_state = state
