"""Episode packs: write episodes into a sealed folder, and read them back lazily."""

from hydrarig.packs.episode import Episode
from hydrarig.packs.problems import SPLITS, PackError
from hydrarig.packs.reader import EpisodePack
from hydrarig.packs.writer import PackWriter

__all__ = ["SPLITS", "Episode", "EpisodePack", "PackError", "PackWriter"]
