import numpy as np
import pytest
import torch

from hydrarig.envs.rooms import BOUNDS, Rooms
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import Episode


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def film():
    """A room's survey, by seed."""
    rooms = Rooms()

    def survey(seed, size=16, layout=None):
        rooms.reset(seed)
        return rooms.survey(layout or SurveyLayout(), size)

    return survey


@pytest.fixture(scope="session")
def episodes(film):
    def make(count, split="train", size=16, first=0):
        seeds = range(first, first + count)
        return [Episode(f"room{n}", split, f"room{n}", frames=film(n, size)) for n in seeds]

    return make


@pytest.fixture(scope="session")
def bounds():
    return np.array(BOUNDS, np.float32)
