import itertools

import pytest

from hydrarig.packs.episodes import SPLITS, EpisodePack
from hydrarig.packs.importers.base import import_pack
from hydrarig.packs.verify import verify_pack


@pytest.fixture
def imported(tmp_path):
    """Imports into a fresh pack, which must verify. `.all` holds its episodes by id."""
    numbers = itertools.count()

    def run(importer, path):
        folder = tmp_path / f"pack{next(numbers)}"
        import_pack(importer, path, folder)
        assert verify_pack(folder).problems == []
        pack = EpisodePack(folder, "evaluation")
        pack.all = {episode.id: episode for split in SPLITS for episode in pack.episodes(split)}
        return pack

    return run
