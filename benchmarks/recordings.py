"""Made-up datasets in each importer's format, with pictures of the sizes that people record."""

import json
import shutil
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
from PIL import Image

LENGTH, WIDTH = 50, 7
CAMERA = "observation.images.top"


def walk(rng, steps, width=WIDTH):
    return np.cumsum(np.cumsum(rng.normal(0, 1e-3, (steps, width)), 0), 0, dtype=np.float32)


def photo(size, seed=0):
    """Smooth shapes under sensor noise, which compress about as a photograph does."""
    rng = np.random.default_rng(seed)
    shapes = Image.fromarray(rng.integers(20, 230, (12, 16, 3), np.uint8)).resize(size)
    return np.asarray(shapes) + rng.integers(0, 6, (size[1], size[0], 3), np.uint8)


def rows(episodes):
    rng, steps = np.random.default_rng(0), np.arange(episodes * LENGTH)
    actions = np.concatenate([walk(rng, LENGTH) for _ in range(episodes)])
    return steps // LENGTH, steps % LENGTH, actions


def table(path, episodes):
    owner, _, actions = rows(episodes)
    columns = {"episode": owner} | {f"action_{i}": actions[:, i] for i in range(WIDTH)}
    pyarrow.csv.write_csv(pa.table(columns), path)


def npz(path, episodes):
    with path.open("wb") as file:
        ends = LENGTH * np.arange(1, episodes + 1)
        np.savez_compressed(file, actions=rows(episodes)[2], episode_ends=ends, fps=30)


def lerobot(path, episodes, pictures=None):
    """v3.0. `pictures` is "video" for an MP4 of 640 x 480, or "image" for PNGs of 256 x 256."""
    owner, frame, actions = rows(episodes)
    columns = {"episode_index": owner, "frame_index": frame}
    columns["action"] = pa.FixedSizeListArray.from_arrays(actions.ravel(), WIDTH)
    features = {"action": {}}
    listed = {"episode_index": np.arange(episodes), "length": np.full(episodes, LENGTH)}
    places = ["data"]
    if pictures:
        features[CAMERA] = {"dtype": pictures, "shape": [480, 640, 3]}
    if pictures == "image":
        Image.fromarray(photo((256, 256))).save(png := BytesIO(), "PNG")
        cells = [png.getvalue() + b"%d" % n for n in range(len(owner))]  # or parquet stores one
        columns[CAMERA] = [{"bytes": cell, "path": None} for cell in cells]
    if pictures == "video":
        places.append(f"videos/{CAMERA}")
        listed[f"videos/{CAMERA}/from_timestamp"] = np.arange(episodes) * LENGTH / 30
        _video(path / f"videos/{CAMERA}/chunk-000/file-000.mp4", len(owner))
    for place in places:
        listed |= {f"{place}/{kind}_index": np.zeros(episodes, int) for kind in ("chunk", "file")}
    for name, content in (("data", columns), ("meta/episodes", listed)):
        (path / name / "chunk-000").mkdir(parents=True)
        pq.write_table(pa.table(content), path / name / "chunk-000/file-000.parquet", 1000)
    chunk = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    paths = {
        "data_path": f"data/{chunk}.parquet",
        "video_path": f"videos/{{video_key}}/{chunk}.mp4",
    }
    info = {"codebase_version": "v3.0", "fps": 30, "features": features, **paths}
    (path / "meta/info.json").write_text(json.dumps(info))


def _video(path, frames):
    import av

    path.parent.mkdir(parents=True)
    still = [av.VideoFrame.from_ndarray(np.roll(photo((640, 480)), n, 1)) for n in range(8)]
    still = [frame.reformat(format="yuv420p") for frame in still]
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"g": "2", "crf": "30", "preset": "ultrafast"})
        stream.width, stream.height = 640, 480
        for number in range(frames):
            (frame := still[number % 8]).pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def robomimic(path, episodes, pictures=False):
    import h5py

    rng, film = np.random.default_rng(0), np.stack([photo((84, 84))] * LENGTH)
    with h5py.File(path, "w") as file:
        for number in range(episodes):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"], demo["rewards"] = walk(rng, LENGTH), np.zeros(LENGTH)
            for name in ("object", "eef_pos", "eef_quat", "gripper_qpos"):
                demo[f"obs/{name}"] = walk(rng, LENGTH, 4)
            if pictures:
                demo["obs/agentview_image"] = film


def minari(path, episodes, kind="hdf5"):
    import h5py

    (data := path / "data").mkdir(parents=True)
    space = json.dumps({"type": "Box", "dtype": "float32", "shape": [WIDTH]})
    facts = {"data_format": kind, "action_space": space, "observation_space": space}
    (data / "metadata.json").write_text(json.dumps(facts))
    walks = (walk(np.random.default_rng(n), LENGTH + 1) for n in range(episodes))
    if kind == "hdf5":
        with h5py.File(data / "main_data.hdf5", "w") as file:
            for number, values in enumerate(walks):
                group = file.create_group(f"episode_{number}")
                group["observations"], group["actions"] = values, values[1:]
                group["rewards"] = values[1:, 0]
        return
    for number, values in enumerate(walks):
        (data / str(number)).mkdir()
        nested = pa.FixedSizeListArray.from_arrays(values.ravel(), WIDTH)
        columns = {"observations": nested, "actions": nested, "rewards": values[:, 0]}
        pyarrow.feather.write_feather(pa.table(columns), data / f"{number}/part-0.arrow")


def _wall(path, frames, per_metre):
    """RGB-D frames of 640 x 480 from a camera that slides along a wall. Yields stems and poses."""
    path.mkdir()
    depth = 2 + np.random.default_rng(0).normal(0, 0.003, (480, 640))
    first = {"color": photo((640, 480)), "depth": (depth * per_metre).astype(np.uint16)}
    for number in range(frames):
        stem, pose = f"frame-{number:06d}", np.eye(4)
        pose[0, 3] = number / 100
        for kind, pixels in first.items():
            if number:
                shutil.copyfile(path / f"frame-000000.{kind}.png", path / f"{stem}.{kind}.png")
            else:
                Image.fromarray(pixels).save(path / f"{stem}.{kind}.png")
        yield stem, pose


def frames(path, count):
    for stem, pose in _wall(path, count, 1000):
        np.savetxt(path / f"{stem}.pose.txt", pose)
    np.savetxt(path / "intrinsics.txt", [[585, 0, 320], [0, 585, 240], [0, 0, 1]])


def tum(path, count):
    lines = {"rgb": [], "depth": [], "groundtruth": []}
    for number, (stem, pose) in enumerate(_wall(path, count, 5000)):
        entries = f"{stem}.color.png", f"{stem}.depth.png", f"{pose[0, 3]} 0 0 0 0 0 1"
        for listed, entry in zip(lines.values(), entries):
            listed.append(f"{number / 30:.6f} {entry}\n")
    for name, listed in lines.items():
        (path / f"{name}.txt").write_text("".join(listed))


def nerfstudio(path, count):
    listed = [
        {
            "file_path": f"{stem}.color.png",
            "depth_file_path": f"{stem}.depth.png",
            "transform_matrix": pose.tolist(),
        }
        for stem, pose in _wall(path, count, 1000)
    ]
    lens = {"fl_x": 585, "fl_y": 585, "cx": 320, "cy": 240, "w": 640, "h": 480, "k1": 0.02}
    (path / "transforms.json").write_text(json.dumps(lens | {"frames": listed}))
