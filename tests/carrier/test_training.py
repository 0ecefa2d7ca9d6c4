import copy

import numpy as np
import pytest
import torch

from benchmarks.baselines import carrier_plain as plain
from benchmarks.carrier_oracle import as_ours, room, twins
from hydrarig.carrier import Schedule, VoxelCarrier, WriteMode
from hydrarig.carrier.scoring import Scorer
from hydrarig.carrier.surveys import Surveys
from hydrarig.carrier.training import Phase, Trainer
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import Episode

LAYOUT = SurveyLayout()
ALL = Schedule(stream=8, actions=("ALL",))


def test_both_phases_follow_a_plain_training_loop():
    size, names = plain.Size(image=(12, 16)), ("FUSE", "COMPLETE", "ALL")
    carrier, writer, ours = twins(size)
    theirs, frames = zip(*(room(seed, size.image) for seed in range(3)))
    index = [Episode(str(n), "train", "", frames=f) for n, f in enumerate(frames)]
    surveys = Surveys(index, LAYOUT, split="train")
    scenes, queries, actions = (
        plain.deal(count, torch.Generator().manual_seed(5 + k))
        for k, count in enumerate((3, 4, 3), 1)
    )
    for done, schedule in ((0, None), (4, Schedule(stream=8, actions=names))):
        trained = [*carrier.parameters(), *(writer.parameters() if schedule else ())]
        adam = torch.optim.Adam(trained, 1e-3)
        phase = Phase(steps=4, lr=1e-3)
        trainer = Trainer(ours, surveys, phase, seed=5, schedule=schedule, done=done)
        for step in range(4):
            scene, query = next(scenes), 12 + next(queries)
            observed, target = theirs[scene][:12], theirs[scene][query]
            stream = [names[next(actions)]] * 8 if schedule else []
            adam.zero_grad()
            if schedule:
                loss = plain.loss_b(carrier, writer, observed, target, stream)
            else:
                loss = plain.loss_a(carrier, observed, target)
            loss.backward()
            norms = [plain.gradient_norm(part) for part in (carrier, writer)]
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            adam.step()
            record = trainer.step(step)
            assert record["global_step"] == done + step
            assert (record["scene"], record["query"], record["actions"]) == (
                str(scene),
                query,
                stream,
            )
            got = [record[key] for key in ("loss", "carrier_gradient", "write_gradient")]
            assert got == pytest.approx([loss.item(), *norms], rel=1e-3)
    torch.testing.assert_close(dict(ours.state_dict()), as_ours(carrier, writer), atol=2e-4, rtol=0)


def test_the_voxel_carrier_learns_and_only_phase_b_moves_its_gate(episodes, bounds):
    carrier = VoxelCarrier(voxels=2048, width=8, samples=24)
    surveys = Surveys(episodes(12), LAYOUT, split="train", bounds=bounds, cache_bytes=2**30)
    held_out = Surveys(episodes(4, "test", first=50), LAYOUT, split="test", bounds=bounds)

    def error():
        scorer = Scorer(carrier, held_out, [WriteMode.ALL] * 8, surveys[0])
        for index in range(4):
            scorer.step(index)
        return scorer.metrics()["depth_abs_rel"]

    before = error()
    for schedule, steps in ((None, 40), (ALL, 5)):
        gate = copy.deepcopy(carrier.writer.state_dict())
        phase = Phase(steps=steps, lr=5e-3, anneal=True, mirror=True)
        trainer = Trainer(carrier, surveys, phase, seed=0, schedule=schedule)
        for step in range(steps):
            trainer.step(step)
        kept = [torch.equal(gate[k], v) for k, v in carrier.writer.state_dict().items()]
        assert set(kept) == {schedule is None}
    assert error() < 0.7 * before


def test_a_non_finite_loss_stops_before_any_change(episodes):
    carrier = VoxelCarrier(voxels=64, width=4, samples=4)
    trainer = Trainer(
        carrier, Surveys(episodes(1), LAYOUT, split="train"), Phase(steps=1, lr=1), seed=0
    )
    carrier.network.head.bias.data[0] = np.nan
    before = copy.deepcopy(carrier.state_dict())
    with pytest.raises(FloatingPointError, match=r"not finite \(nan\) at step 0 \(episode room0\)"):
        trainer.step(0)
    torch.testing.assert_close(carrier.state_dict(), before, equal_nan=True, atol=0, rtol=0)
