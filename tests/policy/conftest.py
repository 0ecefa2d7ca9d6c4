import numpy as np
import pytest
import torch

from hydrarig.codec import fit_codec
from hydrarig.packs.episodes import Episode
from hydrarig.policy.demonstrations import Demonstrations
from hydrarig.policy.settings import PolicySettings
from hydrarig.policy.spec import describe
from hydrarig.policy.tokens import TokenPolicy


@pytest.fixture(scope="session")
def wander():
    """Smooth episodes whose state is the last action and the next increment."""

    def episodes(width=3, count=24, states=True):
        rng, made = np.random.default_rng(0), []
        for index in range(count):
            phase = rng.uniform(0, 7, width) + 0.2 * np.arange(21)[:, None]
            path = 0.3 * np.sin(phase)
            made.append(
                Episode(
                    id=str(index),
                    split="train",
                    group=str(index),
                    actions=path[1:],
                    states=np.hstack([path[:-1], np.diff(path, axis=0)]) if states else None,
                    info={"previous": path[0].tolist()},
                )
            )
        return made

    return episodes


@pytest.fixture(scope="session")
def codec_of():
    def fit(episodes, **options):
        options = {"horizon": 4, "tolerance": 0.01, "vocab_size": 160} | options
        return fit_codec([episode.actions for episode in episodes], **options)

    return fit


@pytest.fixture(scope="session")
def train():
    def trained(episodes, codec, model=TokenPolicy, validation=None, **given):
        torch.manual_seed(0)
        settings = PolicySettings(**{"width": 48, "batch_size": 96} | given)
        horizon = codec.horizon if codec else settings.horizon or 4
        data = Demonstrations(episodes, horizon, None)
        policy = model(settings=settings, spec=describe(data, settings, codec=codec), codec=codec)
        held_out = validation and Demonstrations(validation, horizon, None)
        for lesson in policy.lessons(data, 0, held_out):
            for step in range(lesson.steps):
                lesson.step(step)
        return policy.eval(), data

    return trained
