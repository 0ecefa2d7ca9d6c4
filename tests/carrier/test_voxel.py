from dataclasses import replace

import numpy as np
import pytest
import torch

from hydrarig.carrier import SceneStream, VoxelCarrier, WriteMode, deploy, saved
from hydrarig.envs.tabletop.reach import Reach
from hydrarig.frames import SurveyLayout


@pytest.fixture(scope="module")
def moved():
    """Tabletop surveys in which the red object moves, with its place before and after."""
    env, found = Reach(), []
    for seed in range(14):
        env.reset(seed)
        if env.scene.kind == "moved":
            places = env.scene.earlier_target[:2], env.scene.target[:2]
            found.append((env.survey(SurveyLayout(), 48), *places))
    assert len(found) >= 3
    return found, env.bounds.tolist()


def deployed(action, bounds, carrier=None):
    card = saved.Card(
        model={}, steps=0, bounds=bounds, warmup=4, trajectory=[action] * 8, warm_start=None
    )
    return deploy.Deployed(carrier or VoxelCarrier(), card)


@pytest.mark.parametrize("action", ["ALL", "FUSE", "OFF"])
def test_writes_move_the_object_and_off_leaves_it(moved, action):
    surveys, bounds = moved
    for frames, before, after in surveys:
        features, points = deployed(action, bounds).scene(frames)
        red = (features[0] - features[1] - features[2]).clamp_min(0).flatten().numpy()
        xy = points.flatten(0, 2)[:, :2].numpy()
        wanted, other = (before, after) if action == "OFF" else (after, before)
        assert np.linalg.norm(np.average(xy, 0, red**2) - wanted) < 0.017
        assert red[np.linalg.norm(xy - other, axis=1) < 0.04].max() < 0.2 * red.max()


@pytest.mark.parametrize("boxed", [True, False])
def test_off_and_queries_leave_no_trace(film, bounds, boxed):
    frames, other = film(0), film(1)
    spliced = {k: np.concatenate([v[:4], vars(other)[k][4:]]) for k, v in vars(frames).items()}
    model = deployed("OFF", bounds.tolist() if boxed else None, VoxelCarrier(voxels=512))
    assert all(map(torch.equal, model.scene(frames), model.scene(replace(frames, **spliced))))
    model = deployed("ALL", bounds.tolist() if boxed else None, model.carrier)
    assert all(map(torch.equal, model.scene(frames), model.scene(frames[:12])))


@pytest.mark.parametrize("boxed", [True, False])
def test_scenes_computed_together_equal_those_computed_alone(film, bounds, boxed):
    carrier, surveys = VoxelCarrier(voxels=40_000), [film(seed) for seed in range(4)]
    torch.nn.init.normal_(carrier.network.head.weight, std=0.1)
    model = deployed("COMPLETE", bounds.tolist() if boxed else None, carrier)
    assert 1 < carrier.scenes_at_once < len(surveys)
    alone = list(map(model.scene, surveys))
    torch.testing.assert_close(list(model.scenes(surveys)), alone, atol=1e-3, rtol=0)


def test_each_action_writes_its_own_part(film, bounds):
    frames, carrier = film(0), VoxelCarrier(voxels=512)
    start = carrier.unroll(frames[:4], (), bounds)
    for action in WriteMode:
        state = carrier.advance(start, frames[4:5], [action])
        assert (not torch.equal(state.memory.weight, start.memory.weight)) == action.fuses
        assert (not torch.equal(state.completion, start.completion)) == action.completes
        assert len(state.cache) == (action is WriteMode.COMPLETE)


def test_feeding_one_by_one_equals_the_unroll_that_trains(film, bounds):
    frames, carrier = film(0), VoxelCarrier(voxels=512)
    torch.nn.init.normal_(carrier.network.head.weight, std=0.1)
    names = ["all", "complete", "off", "fuse", "complete", "complete", "complete", "off"]
    stream = SceneStream(carrier, frames[:4], bounds)
    for index, name in enumerate(names, 4):
        stream.feed(frames[index : index + 1], name)
        stream.scene()
    wanted = carrier.build(carrier.unroll(frames[:12], [*map(WriteMode.parse, names)], bounds))
    torch.testing.assert_close(stream.scene().logit, wanted.logit, atol=1e-3, rtol=1e-4)


def test_state_stays_small_and_the_distant_past_is_forgotten(film, bounds):
    frames, carrier = film(0), VoxelCarrier(voxels=512, cache=3)
    streams = [SceneStream(carrier, film(seed)[:12], bounds) for seed in (1, 2)]
    fresh = SceneStream(carrier, frames[:1], bounds)
    for stream in streams:
        for _ in range(100):
            stream.feed(frames[:1], "fuse")
        stream.feed(frames[:12], "complete")
        assert len(stream.state.cache) == 3
        assert stream.state.memory.weight.max() < 20
        assert not stream.state.completion.requires_grad
    seen = fresh.state.memory.weight > 0.5
    first, second = (stream.state.memory.values[:, seen] for stream in streams)
    assert seen.any()
    torch.testing.assert_close(first, second, atol=1e-2, rtol=0)


def test_the_stream_refuses_what_it_cannot_use(film):
    frames = film(0)
    stream = SceneStream(VoxelCarrier(voxels=512), frames[:4])
    with pytest.raises(ValueError, match="frame 5 has a pose that is not rigid"):
        stream.feed(replace(frames, pose=frames.pose * 2)[5:6])
    with pytest.raises(ValueError, match="mode must be among OFF, FUSE, COMPLETE, ALL"):
        stream.feed(frames[5:6], "write")
    with pytest.raises(ValueError, match="rgb must be uint8"):
        stream.feed(replace(frames, rgb=frames.rgb / 255)[5:6])
    with pytest.raises(ValueError, match=r"depth must have shape \(1, 16, 16\)"):
        stream.feed(replace(frames, depth=frames.depth[:, :8])[5:6])
    stream.feed(replace(frames, depth=frames.depth * np.nan)[5:6])
    assert stream.render(frames.lens[0], frames.pose[0], (4, 6)).depth.isfinite().all()


def test_the_gates_kernel_computes_what_training_does(film, bounds):
    carrier, actions = VoxelCarrier(voxels=512), [WriteMode.FUSE] * 8
    torch.nn.init.normal_(carrier.writer.out)
    learning = carrier.unroll(film(0)[:12], actions, bounds).memory
    with torch.no_grad():
        deployed = carrier.unroll(film(0)[:12], actions, bounds).memory
    assert learning.weight.requires_grad
    torch.testing.assert_close(deployed, learning, rtol=1e-4, atol=1e-5)
