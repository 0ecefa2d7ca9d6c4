import json
from io import BytesIO

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from PIL import Image

from hydrarig.packs.episodes import PackError
from hydrarig.packs.importers.minari import Minari
from hydrarig.packs.importers.robomimic import Robomimic

UPRIGHT = np.arange(3 * 4 * 6 * 3, dtype=np.uint8).reshape(3, 4, 6, 3)


def robomimic(path, raw=False, **masks):
    with h5py.File(path, "w") as file:
        for n in range(12):
            demo = file.create_group(f"data/demo_{n}")
            demo["actions"], demo["rewards"] = np.full((3, 2), n / 4), np.arange(3.0)
            if not raw:
                demo["obs/object"], demo["obs/eef"] = np.full((3, 2), n), -np.ones((3, 1))
                demo["obs/agentview_image"] = UPRIGHT[:, ::-1]
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 25}})
        for name, members in masks.items():
            file[f"mask/{name}"] = np.array([f"demo_{n}" for n in members], "S")
    return path


def held_out(pack):
    return {name: episode.split for name, episode in pack.all.items() if episode.split != "train"}


def test_robomimic_demos_sort_as_numbers_and_are_not_clipped(tmp_path, imported):
    pack = imported(Robomimic(), robomimic(tmp_path / "r.hdf5"))
    assert held_out(pack) == {"demo_4": "validation", "demo_9": "test"}
    last = pack.all["demo_11"]
    assert (last.actions[0].tolist(), last.states[0].tolist()) == ([2.75, 2.75], [-1, 11, 11])
    assert (pack.fps, last.videos) == (25, None)


def test_robomimic_masks(tmp_path, imported):
    path = robomimic(tmp_path / "r.hdf5", train=range(2, 12), valid=[0, 1], better=[0, 1, 5])
    assert held_out(imported(Robomimic(), path)) == {"demo_0": "validation", "demo_1": "test"}
    assert set(imported(Robomimic(mask="better"), path).all) == {"demo_0", "demo_1", "demo_5"}
    with pytest.raises(PackError, match="share demo_1"):
        imported(Robomimic(), robomimic(path, train=[1, 2], valid=[1]))


def test_a_flip_restores_upside_down_images(tmp_path, imported):
    pack = imported(Robomimic(video=True, flip=True), robomimic(tmp_path / "r.hdf5"))
    np.testing.assert_equal(pack.all["demo_0"].videos["agentview_image"], UPRIGHT)


def test_a_raw_robomimic_file_gives_actions_only(tmp_path, imported):
    path = robomimic(tmp_path / "r.hdf5", raw=True)
    assert imported(Robomimic(), path).all["demo_1"].states is None
    with pytest.raises(PackError, match="extract it"):
        imported(Robomimic(video=True), path)


def box(*shape, dtype="float64"):
    return {"type": "Box", "dtype": dtype, "shape": shape}


def jpeg(pixels):
    Image.fromarray(pixels).save(buffer := BytesIO(), "JPEG")
    return buffer.getvalue()


def minari(root, kind, camera_space=None, picture=(32, 32, 3)):
    """Episodes of three steps; observation t holds t, and its picture has grey level 50 t."""
    (data := root / "data").mkdir(parents=True)
    pair = {"type": "Tuple", "subspaces": [box(2), {"type": "Discrete", "n": 9}]}
    spaces = {"camera": camera_space or box(*picture, dtype="uint8"), "pair": pair}
    metadata = {
        "data_format": kind,
        "total_episodes": 11,
        "action_space": json.dumps(box(1)),
        "observation_space": json.dumps({"type": "Dict", "subspaces": spaces}),
    }
    (data / "metadata.json").write_text(json.dumps(metadata))
    steps = np.arange(4)
    pictures = [jpeg(np.full(picture, 50 * t, np.uint8)) for t in steps]
    for n in range(11):
        actions = np.full((3, 1), n + 0.5)
        if kind == "hdf5":
            with h5py.File(data / "main_data.hdf5", "a") as file:
                episode = file.create_group(f"episode_{n}")
                episode["actions"], episode["rewards"] = actions, np.ones(3)
                episode["observations/pair/_index_0"] = np.stack([steps, -steps], 1)
                episode["observations/pair/_index_1"] = steps + 5
                ragged = episode.create_dataset("observations/camera", 4, h5py.vlen_dtype("u1"))
                for t, encoded in enumerate(pictures):
                    ragged[t] = np.frombuffer(encoded, np.uint8)
            continue
        observed = [{"camera": pictures[t], "pair": {"0": [t, -t], "1": t + 5}} for t in range(4)]
        padded = {"actions": [*actions.tolist(), [0.0]], "rewards": [1.0, 1.0, 1.0, 0.0]}
        (data / str(n)).mkdir()
        write = pq.write_table if kind == "parquet" else pyarrow.feather.write_feather
        write(pa.table({"observations": observed, **padded}), data / f"{n}/part-0.{kind}")
    return root


@pytest.mark.parametrize("kind", ["hdf5", "arrow", "parquet"])
def test_minari_drops_the_last_observation_and_the_padding(tmp_path, imported, kind):
    pack = imported(Minari(video=True), minari(tmp_path / "m", kind))
    assert held_out(pack) == {"4": "validation", "9": "test"}
    last = pack.all["10"]
    assert (last.actions.tolist(), last.rewards.tolist()) == ([[10.5]] * 3, [1] * 3)
    assert last.states.tolist() == [[0, 0, 5], [1, -1, 6], [2, -2, 7]]
    np.testing.assert_allclose(last.videos["camera"].mean((1, 2, 3)), [0, 50, 100], atol=1)


@pytest.mark.parametrize("kind", ["hdf5", "arrow"])
def test_minari_refuses_a_vector_stored_as_jpeg(tmp_path, imported, kind):
    root = minari(tmp_path / "m", kind, box(128, dtype="uint8"), picture=(128,))
    with pytest.raises(PackError, match=r"JPEG bytes.* declared space, Box uint8 \[128\]"):
        imported(Minari(), root)


@pytest.mark.parametrize("importer", [Robomimic(), Minari()])
def test_a_file_that_is_not_hdf5(tmp_path, imported, importer):
    root = minari(tmp_path / "m", "hdf5")
    (file := root / "data/main_data.hdf5").write_bytes(file.read_bytes()[:3000])
    with pytest.raises(PackError, match="not a complete HDF5 file"):
        imported(importer, root if isinstance(importer, Minari) else file)
