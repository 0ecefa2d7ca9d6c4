"""robomimic's HDF5 layout, which LIBERO and MimicGen also write."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py

from hydrarig.packs.episode import Episode
from hydrarig.packs.importers.base import (
    HELD_OUT_NAMES,
    Names,
    Recording,
    listing,
    natural,
    parse_object,
    select,
    unsplit,
)
from hydrarig.packs.importers.columns import side_by_side
from hydrarig.packs.importers.hdf5 import leaves, open_hdf5
from hydrarig.packs.importers.pictures import VideoImporter
from hydrarig.packs.problems import PackError


@dataclass(frozen=True, kw_only=True)
class Robomimic(VideoImporter):
    actions: Names = "actions"
    states: Names | None = None
    mask: str | None = None

    @contextmanager
    def open(self, path: Path) -> Iterator[Recording]:
        with open_hdf5(path) as file:
            if not isinstance(data := file.get("data"), h5py.Group):
                raise PackError(f"{path} has no group `data`, only {listing(file)}")
            masks = {name: set(m.asstr()[()]) for name, m in leaves(file.get("mask")).items()}
            demos = sorted((n for n in data if isinstance(data.get(n), h5py.Group)), key=natural)
            if self.mask is not None:
                kept = {d for name in select("mask", self.mask, list(masks)) for d in masks[name]}
                demos = [demo for demo in demos if demo in kept]
            if not demos:
                raise PackError(f"{path} has no demos under `data`")
            held = {d: split for n, split in HELD_OUT_NAMES.items() for d in masks.get(n, ())}
            if both := sorted(masks.get("train", set()) & held.keys(), key=natural):
                raise PackError(f"{path}: mask/train and a held-out mask share {listing(both)}")
            actions, states, cameras = self._choose(data[demos[0]])

            def load(number: int) -> Episode:
                name, demo = demos[number], data[demos[number]]

                def stored(key: str) -> h5py.Dataset:
                    if (found := demo.get(key)) is None or not found.shape or not found.size:
                        raise PackError(f"{path}: {name} has no {key}")
                    return found

                joined = {}
                for field, keys in (("actions", actions), ("states", [f"obs/{k}" for k in states])):
                    blocks = [stored(key)[()] for key in keys]
                    if len(set(map(len, blocks))) > 1:
                        raise PackError(f"{path}: in {name}, {listing(keys)} differ in length")
                    joined[field] = side_by_side(blocks)
                videos = {c: self.to_video(stored(f"obs/{c}"), f"{name}/obs/{c}") for c in cameras}
                rewards = stored("rewards")[()].ravel() if "rewards" in demo else None
                return unsplit(name, **joined, rewards=rewards, videos=videos or None)

            env = parse_object(data.attrs.get("env_args", "{}"), f"{path}: env_args")
            yield Recording(
                groups=demos,
                load=load,
                fps=(env.get("env_kwargs") or {}).get("control_freq"),
                declared=[held.get(demo, "train") for demo in demos],
                meta={"env_name": env.get("env_name"), "state_keys": states},
            )

    def _choose(self, demo: h5py.Group) -> tuple[list[str], list[str], list[str]]:
        """The names of the actions, the states and the cameras."""
        observed = leaves(demo.get("obs"))
        if not observed:
            raw = "This raw file has no obs/: extract it with robomimic's dataset_states_to_obs.py"
            if self.states or self.video:
                raise PackError(raw)
            print(f"{raw} to import more than actions.")
        small = [n for n, d in observed.items() if d.ndim <= 2 and d.dtype.kind in "biuf"]
        pictures = [n for n, d in observed.items() if d.shape[3:] == (3,) and d.dtype == "uint8"]
        return (
            select("actions", self.actions, list(leaves(demo))),
            small if self.states is None else select("states", self.states, list(observed)),
            self.cameras(pictures),
        )
