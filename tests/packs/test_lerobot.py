import json
from functools import partial
from io import BytesIO
from itertools import product

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from hydrarig.packs.episodes import Episode, PackError, PackWriter
from hydrarig.packs.export import export_lerobot
from hydrarig.packs.importers.lerobot import LeRobot

V2 = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V3 = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
LENGTH = 4


def actions(episode):
    return np.float32([[episode, step] for step in range(LENGTH)])


class Dataset:
    """A small dataset to be bent before it is saved. v3.0 puts three episodes in a file."""

    def __init__(self, root, version="v3.0", count=6):
        self.root, self.v3 = root, version == "v3.0"
        self.info = {
            "codebase_version": version,
            "fps": 10,
            "chunks_size": 4,
            "data_path": V3 if self.v3 else V2,
            "video_path": VIDEO,
            "features": {"action": {"dtype": "float32", "shape": [2], "names": ["x", "y"]}},
        }
        self.tasks = [{"task_index": n, "task": text} for n, text in enumerate(["push", "pull"])]
        self.episodes = [{"episode_index": n, "length": LENGTH} for n in range(count)]
        self.rows = [
            {
                "action": action,
                "observation.state": -action,
                "timestamp": np.float32(step / 10),
                "frame_index": step,
                "episode_index": n,
                "index": n * LENGTH + step,
                "task_index": n % 2,
            }
            for n in range(count)
            for step, action in enumerate(actions(n))
        ]
        for n, episode in enumerate(self.episodes if self.v3 else ()):
            episode |= {"data/chunk_index": 0, "data/file_index": n // 3}

    def table(self, name, rows):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("jsonl"):
            (self.root / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        else:
            pq.write_table(pa.Table.from_pylist(rows), self.root / name, row_group_size=5)

    def save(self):
        files = {}
        for row in self.rows:
            n = row["episode_index"]
            place = {"episode_chunk": n // 4, "episode_index": n}
            name = V3.format(chunk_index=0, file_index=n // 3) if self.v3 else V2.format(**place)
            files.setdefault(name, []).append(row)
        for name, rows in files.items():
            self.table(name, rows)
        listing = "episodes/chunk-000/file-000.parquet" if self.v3 else "episodes.jsonl"
        self.table(f"meta/{listing}", self.episodes)
        self.table(f"meta/tasks.{'parquet' if self.v3 else 'jsonl'}", self.tasks)
        (self.root / "meta/info.json").write_text(json.dumps(self.info))
        return self.root

    def film(self, camera, lead=0, drift=0.0):
        """One video of all episodes, after `lead` other frames. Row n has grey level 20 + n."""
        self.info["features"][camera] = {"dtype": "video", "shape": [32, 48, 3]}
        path = self.root / VIDEO.format(video_key=camera, chunk_index=0, file_index=0)
        path.parent.mkdir(parents=True)
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264rgb", 10, {"crf": "0", "g": "7", "threads": "1"})
            stream.width, stream.height, stream.pix_fmt = 48, 32, "rgb24"
            for level in range(20 - lead, 20 + len(self.rows)):
                frame = av.VideoFrame.from_ndarray(np.full((32, 48, 3), level, np.uint8))
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        for n, episode in enumerate(self.episodes):
            start = (lead + n * LENGTH) / 10 + n * drift
            place = {"chunk_index": 0, "file_index": 0, "from_timestamp": start}
            episode |= {f"videos/{camera}/{key}": value for key, value in place.items()}


def levels(pack, episode, camera):
    return pack.all[str(episode)].videos[camera][:, 0, 0, 0].tolist()


def own_levels(episode):
    return [20 + episode * LENGTH + step for step in range(LENGTH)]


def each_row(change):
    return lambda data: [change(row) for row in data.rows]


QUIRKS = {
    "none": lambda data: None,
    "spelt actions": each_row(lambda row: row.update(actions=row.pop("action"))),
    "float64 lists": each_row(lambda row: row.update(action=row["action"].tolist())),
    "float64 in one file": lambda data: [
        row.update(action=row["action"].tolist()) for row in data.rows[3 * LENGTH :]
    ],
    "no index columns": each_row(lambda row: (row.pop("index"), row.pop("task_index"))),
    "shuffled rows": lambda data: np.random.default_rng(0).shuffle(data.rows),
    "other version's template": lambda data: data.info.update(data_path=V2 if data.v3 else V3),
    "unknown template": lambda data: data.info.update(data_path="data/{shard}.parquet"),
    "wrong file pointer": lambda data: data.episodes[3].update({"data/file_index": 0}),
    "uncounted file": lambda data: data.rows.append(data.rows[0] | {"episode_index": 30}),
    "nested names": lambda data: data.info["features"]["action"].update(names=[["x", "y"]]),
    "named motors": lambda data: data.info["features"]["action"].update(names={"m": ["x", "y"]}),
    "absent videos": lambda data: data.info["features"].update(top={"dtype": "video"}),
}


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
@pytest.mark.parametrize("quirk", QUIRKS)
def test_quirks_do_not_change_the_episodes(tmp_path, imported, version, quirk):
    QUIRKS[quirk](data := Dataset(tmp_path / "d", version))
    pack = imported(LeRobot(), data.save())
    assert sorted(pack.all) == list("012345")
    for name, episode in pack.all.items():
        np.testing.assert_equal(episode.actions, actions(int(name)))
        np.testing.assert_equal(episode.states, -episode.actions)
    assert quirk == "spelt actions" or pack.meta["action_names"] == ["x", "y"]


def test_awkward_values_of_a_single_episode_are_kept_exactly(tmp_path, imported):
    data = Dataset(tmp_path / "d", count=1)
    # A constant, encoder ticks past float32's integers, an angle that wraps, a repeated row.
    values = [[0.5, 2**24 + 1, 3.14], [0.5, 7, -3.14], [0.5, 7, -3.14], [0.5, 9, -3.1]]
    for row, action in zip(data.rows, values):
        row["action"] = action
    [episode] = imported(LeRobot(), data.save()).episodes("train")
    assert episode.actions.tolist() == values


def test_a_stated_rate_is_kept_and_the_measured_one_reported(tmp_path, imported, capsys):
    data = Dataset(tmp_path / "d")
    data.info["fps"] = 11
    pack = imported(LeRobot(), data.save())
    assert (pack.fps, pack.meta["measured_fps"]) == (11, 10)
    assert "timestamps say 10" in capsys.readouterr().out
    assert imported(LeRobot(fps=10), data.root).fps == 10


def test_tasks_join_on_their_index_and_can_group(tmp_path, imported):
    data = Dataset(tmp_path / "d")
    data.tasks = [{"task_index": n, "__index_level_0__": t} for n, t in ((1, "pull"), (0, "push"))]
    pack = imported(LeRobot(group_by="task"), data.save())
    found = {(int(name) % 2, e.info["task"], e.split) for name, e in pack.all.items()}
    assert found == {(0, "push", "train"), (1, "pull", "validation")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.rows.pop(), "episode 5 has 3 rows .* states 4"),
        (lambda data: data.rows[1].update(action=[1.0]), "column action has rows of 1 to 2 values"),
        (lambda data: data.rows[1].update(action=None), "column action has 1 empty"),
        (lambda data: data.rows[1].update(action=[np.nan, 0]), r"episode 0: actions\[1, 0\]"),
        (lambda data: data.rows[1].update(frame_index=0), "same frame number"),
        (lambda data: data.info.update(codebase_version="v1.6"), "codebase_version v1.6"),
        (lambda data: data.info.update(data_path="../other.parquet"), "outside data.path"),
        (each_row(lambda row: row.update({"action.arm": row.pop("action")})), "data.actions"),
    ],
)
def test_broken_datasets_say_what_is_wrong(tmp_path, imported, change, message):
    change(data := Dataset(tmp_path / "d"))
    with pytest.raises(PackError, match=message):
        imported(LeRobot(), data.save())


@pytest.mark.parametrize(("lead", "drift"), [(0, 0.004), (2, -0.0005)])
def test_the_last_of_fifty_drifting_episodes_gets_its_own_frames(tmp_path, imported, lead, drift):
    data = Dataset(tmp_path / "d", count=50)
    data.film("top", lead, drift)
    pack = imported(LeRobot(video=True), data.save())
    assert all(levels(pack, n, "top") == own_levels(n) for n in range(50))


def test_each_camera_has_its_own_offset_and_depth_videos_are_left(tmp_path, imported):
    data = Dataset(tmp_path / "d")
    data.film("top", lead=1)
    data.film("wrist", lead=9)
    data.info["features"]["range"] = {"dtype": "video", "info": {"video.is_depth_map": True}}
    pack = imported(LeRobot(video=True, image_size=24), data.save())
    assert levels(pack, 5, "top") == levels(pack, 5, "wrist") == own_levels(5)
    assert {n: v.shape for n, v in pack.all["0"].videos.items()} == dict.fromkeys(
        ("top", "wrist"), (LENGTH, 16, 24, 3)
    )


def test_a_video_that_ends_early_or_is_missing_is_refused(tmp_path, imported):
    data = Dataset(tmp_path / "d")
    data.film("top", lead=1, drift=0.1)
    with pytest.raises(PackError, match="has no frame at"):
        imported(LeRobot(video=True), data.save())
    next(data.root.rglob("*.mp4")).unlink()
    with pytest.raises(PackError, match=r"file-000\.mp4 is missing"):
        imported(LeRobot(video="top"), data.root)


def test_images_inside_parquet_follow_their_rows(tmp_path, imported):
    data = Dataset(tmp_path / "d")
    data.info["features"]["top"] = {"dtype": "image"}
    for n, row in enumerate(data.rows):
        Image.new("RGB", (6, 4), (20 + n,) * 3).save(buffer := BytesIO(), "PNG")
        row["top"] = {"bytes": buffer.getvalue(), "path": None}
    np.random.default_rng(0).shuffle(data.rows)
    pack = imported(LeRobot(video=True), data.save())
    assert all(levels(pack, n, "top") == own_levels(n) for n in range(6))


@pytest.mark.parametrize("megabytes", [0, 100], ids=["a file an episode", "one file"])
def test_an_export_imports_again_with_its_splits_and_true_statistics(
    tmp_path, imported, monkeypatch, megabytes
):
    monkeypatch.setattr("hydrarig.packs.export.FILE_MEGABYTES", megabytes)
    rng, splits = np.random.default_rng(0), ["train"] * 3 + ["validation", "test", "test"]
    writer = PackWriter(tmp_path / "source", fps=12.5, meta={"action_names": ["x", "y"]})
    written = []
    for n, split in enumerate(splits):
        arrays = [rng.normal(n, size=(3 + n, *shape)) for shape in ((2,), (1,), ())]
        videos = {"observation.images.top": rng.integers(0, 256, (3 + n, 4, 6, 3), np.uint8)}
        written.append(Episode(str(n), split, str(n), *arrays, videos=videos, info={"task": split}))
        writer.add(written[-1])
    writer.seal()
    assert export_lerobot(writer.folder, tmp_path / "out") == {"episodes": 6, "steps": 33}
    pack = imported(LeRobot(video=True), tmp_path / "out")
    for episode in written:
        again = pack.all[episode.id]
        assert (again.split, again.info) == (episode.split, episode.info)
        np.testing.assert_equal(again.arrays(), episode.arrays())
    assert (pack.fps, pack.meta["action_names"]) == (12.5, ["x", "y"])
    stats = json.loads((tmp_path / "out/meta/stats.json").read_text())
    listed = pq.read_table(tmp_path / "out/meta/episodes/chunk-000/file-000.parquet").to_pydict()
    assert listed["dataset_from_index"] == [0, 3, 7, 12, 18, 25]
    pixels = [e.videos["observation.images.top"].reshape(-1, 3, 1, 1) / 255 for e in written]
    columns = {"action": [episode.actions for episode in written], "observation.images.top": pixels}
    for (column, parts), name in product(columns.items(), ("min", "max", "mean", "std")):
        measure = partial(getattr(np, name), axis=0)
        np.testing.assert_allclose(listed[f"stats/{column}/{name}"], list(map(measure, parts)))
        np.testing.assert_allclose(stats[column][name], measure(np.concatenate(parts)))
    with pytest.raises(FileExistsError):
        export_lerobot(writer.folder, tmp_path / "out")
