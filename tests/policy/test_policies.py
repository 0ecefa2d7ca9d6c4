"""What each policy learns, and from which inputs."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from hydrarig.packs.episodes import Episode
from hydrarig.policy import offline
from hydrarig.policy.autoregressive import Autoregressive
from hydrarig.policy.controller import Controller
from hydrarig.policy.demonstrations import Demonstrations
from hydrarig.policy.flow import Flow
from hydrarig.policy.regression import Regression
from hydrarig.policy.settings import PolicySettings
from hydrarig.policy.spec import describe
from hydrarig.policy.storage import load_policy, save_policy

QUICK = {"width": 32, "batch_size": 64}


def episode(index, actions, states=None, **more):
    return Episode(str(index), "train", str(index), actions, states, **more)


def error_against_holding(policy, data):
    results = offline.score_chunks(policy, data, offline.chunk_starts(data, 64))
    scores = offline.summarise(results, data.horizon)
    return scores["action_error"] / scores["hold_error"]


@pytest.mark.parametrize("scheme", ["ordered", "fast", "bspline", "sparse_set_bpe"])
def test_the_transformer_learns_any_codec(wander, codec_of, train, scheme):
    episodes = wander(width=1)
    codec = codec_of(episodes, scheme=scheme, **{"bins": 24} if scheme == "bspline" else {})
    policy, data = train(episodes, codec, Autoregressive, steps=100, learning_rate=0.01, **QUICK)
    assert error_against_holding(policy, data) < 0.4


def test_sampling_agrees_with_the_likelihood(wander, codec_of, train):
    """Sampling uses the cache of keys and values, and the likelihood does not."""
    codec = codec_of(wander(), scheme="uniform", bins=4)
    policy, data = train(wander(), codec, partial(Autoregressive, temperature=0), steps=5, **QUICK)
    policy.head[1].bias.data[policy.stop] = -1e4
    observation = data.batch(np.zeros(4, int)).observation
    row = policy.tokens(observation)[0]
    for at in range(len(row)):
        assert policy.surprise(observation, [[*row[:at], i] for i in range(4)]).argmin() == row[at]


def test_where_demonstrations_fork_samplers_commit_and_regression_does_not(codec_of, train):
    ends = [-1.0] * 2 + [0.0] + [1.0] * 2
    episodes = [episode(i, np.full((4, 1), end), np.zeros((4, 1))) for i, end in enumerate(ends)]
    codec = codec_of(episodes, scheme="uniform", order=0, bins=9)
    models = [partial(Flow, temperature=1), partial(Autoregressive, temperature=1), Regression]
    shares = []
    for model in models:
        policy, data = train(episodes, codec, model, steps=150, **QUICK)
        observation = data.batch(np.zeros(100, int)).observation._replace(seeds=np.arange(100))
        first = policy.predict(observation)[:, 0, 0]
        shares.append(min((first > 0.6).mean(), (first < -0.6).mean()))
    assert min(shares[:2]) > 0.2
    assert shares[2] == 0


def test_a_samplers_episode_does_not_depend_on_its_batch(wander, train):
    policy, data = train(wander(), None, Flow, steps=2, **QUICK)
    robot, states = Controller(policy, None, 1), data.states[:3]
    robot.reset(np.zeros((3, 3)))
    together = [robot.act(states)[1] for _ in range(2)]
    robot.reset(np.zeros(3))
    np.testing.assert_allclose([robot.act(states[1]) for _ in range(2)], together, atol=1e-5)


def test_actions_are_relative_only_where_the_state_follows_them():
    wave = np.sin(np.arange(200) / 20)[:, None]
    actions = np.hstack([wave, np.cos(np.arange(200) / 15)[:, None], wave > 0])
    states = np.hstack([actions[:, 1:2].cumsum(0), np.roll(wave, 2), wave > 0])

    def relative(states, **settings):
        data = Demonstrations([episode(0, actions, states)], 4, None)
        return describe(data, PolicySettings(**settings)).relative

    assert relative(states) == [True, False, False]  # a target, a smooth velocity and a switch
    assert relative(None) == [True, True, False]
    assert relative(states, relative=False) == [False] * 3


def test_training_stops_early_and_keeps_the_best_weights(train):
    rng = np.random.default_rng(0)
    noise = [episode(i, rng.normal(size=(20, 1)), rng.normal(size=(20, 3))) for i in range(16)]
    errors = []
    for early in (True, False):
        settings = {"steps": 300, "horizon": 1, "stop_early": early, "learning_rate": 0.003}
        policy, _ = train(noise[:4], None, Regression, noise[4:], **settings, **QUICK)
        errors.append(error_against_holding(policy, Demonstrations(noise[4:], 1, None)))
    assert errors[0] < 0.92 * errors[1]


def test_in_an_objects_frame_actions_turn_with_the_object(wander, train):
    def scene(e):
        tool, angle = e.states[:, :2], e.states[:, 2:3] * 20
        return replace(e, states=np.hstack([tool, np.cos(angle), np.sin(angle), 0 * tool]))

    episodes = [scene(e) for e in wander(width=2)]
    policy, data = train(episodes, None, Regression, steps=3, keypoints=(2, 3, 4, 5), **QUICK)
    observation = data.batch(np.arange(8)).observation
    chunk = policy.predict(observation)

    def moved(points):  # a quarter turn, and a shift
        return (points.reshape(-1, 2) @ [[0, 1], [-1, 0]] + [3, 5]).reshape(points.shape)

    home = policy.encoder.frame.home
    home.copy_(torch.as_tensor(moved(home.numpy())))
    elsewhere = observation._replace(state=moved(observation.state), past=moved(observation.past))
    np.testing.assert_allclose(policy.predict(elsewhere), moved(chunk), atol=1e-3)


def dots(count):
    """The action is where a dot is in the image."""
    places = np.random.default_rng(count).integers(2, 26, (count, 2))
    images = np.zeros((count, 32, 32, 3), np.uint8)
    for image, (row, column) in zip(images, places):
        image[row : row + 4, column : column + 4] = 255
    return [episode(0, places / 12 - 1, videos={"top": images})], images, places / 12 - 1


def test_a_policy_learns_from_images(train):
    settings = {"steps": 120, "horizon": 1, "relative": False, "width": 32, "batch_size": 32}
    episodes = [replace(e, states=np.zeros((300, 1))) for e in dots(300)[0]]
    robot = Controller(train(episodes, None, Regression, **settings)[0], None, 1)
    _, images, wanted = dots(20)
    robot.reset(np.zeros((20, 2)))
    large = images.repeat(2, axis=1).repeat(2, axis=2)
    assert abs(robot.act(np.zeros((20, 1)), images=large) - wanted).mean() < 0.15  # blind: 0.5
    with pytest.raises(ValueError, match=r"lacks \['top'\]"):
        robot.act(np.zeros((20, 1)))
    with pytest.raises(ValueError, match="must be uint8"):
        robot.act(np.zeros((20, 1)), images=images / 255)


@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_a_pretrained_backbone_stays_frozen_and_travels_with_the_policy(train, tmp_path, kind):
    transformers = pytest.importorskip("transformers")
    sizes = {
        "resnet": {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]},
        "vit": {"hidden_size": 12, "num_hidden_layers": 1, "image_size": 16, "patch_size": 8},
    }
    source = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **sizes[kind])
    )
    source.save_pretrained(tmp_path / "hub")
    policy, data = train(dots(8)[0], None, Regression, steps=2, backbone=str(tmp_path / "hub"))
    torch.testing.assert_close(policy.encoder.cameras[0].backbone.state_dict(), source.state_dict())
    save_policy(policy, tmp_path / "policy")
    (tmp_path / "hub").rename(tmp_path / "gone")
    observation = data.batch(np.arange(4)).observation
    loaded = load_policy(Regression, tmp_path / "policy", None)
    np.testing.assert_array_equal(loaded.predict(observation), policy.predict(observation))


def test_a_policy_follows_instructions(train, capsys):
    tasks = {"put red on blue": 1.0, "put blue on red": -1.0, "wait": 0.0}
    episodes = [
        episode(task, np.full((4, 1), action), np.zeros((4, 1)), info={"task": task})
        for task, action in tasks.items()
    ]
    robot = Controller(train(episodes, None, Regression, steps=60, **QUICK)[0], None, 1)
    robot.reset(np.zeros((3, 1)), instruction=list(tasks))
    np.testing.assert_allclose(robot.act(np.zeros((3, 1)))[:, 0], [1, -1, 0], atol=0.1)
    robot.reset([0], instruction="Put green on blue.")
    assert "'green'" in capsys.readouterr().err
    with pytest.raises(ValueError, match="trained on instructions"):
        robot.reset([0])


def test_actions_stay_inside_the_limits_when_the_robot_does_not_follow(wander, train, capsys):
    policy, data = train(wander(), None, Regression, steps=0, relative=True, **QUICK)
    policy.moves.mean += 0.2
    robot = Controller(policy, None, 4)
    robot.reset(np.zeros(3))
    actions = np.array([robot.act(data.states[0]) for _ in range(40)])
    np.testing.assert_array_equal(actions.max(axis=0), data.actions.max(axis=0))
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("action_0 well outside")) == ("", 1)
