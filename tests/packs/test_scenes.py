"""A round room, drawn by formula: imported depth must land on its wall."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import PackError
from hydrarig.packs.importers.frame_folder import FrameFolder
from hydrarig.packs.importers.nerfstudio import Nerfstudio
from hydrarig.packs.importers.scenes import cut
from hydrarig.packs.importers.tum import Tum

SMALL = SurveyLayout(warmup=1, stream=2, queries=1)
K = np.array([[100, 0, 58.0], [0, 90, 46.0], [0, 0, 1]])
RADIUS = 3.0  # the room is a sphere about the origin


def pose(n):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec([0.02 * n, 0.3 - 0.03 * n, 0.1]).as_matrix()
    matrix[:3, 3] = [0.1 * n, 0.5, 0.2 + 0.08 * n]
    return matrix


def draw(colour, depth, n, per_metre=1000, k1=0.0):
    """Each pixel's colour shows the point that it sees."""
    u, v = np.meshgrid(np.arange(120), np.arange(90))
    bent = np.stack([u, v, np.ones_like(u)], -1) @ np.linalg.inv(K).T
    rays = bent.copy()
    for _ in range(20 if k1 else 0):
        rays[..., :2] = bent[..., :2] / (1 + k1 * (rays[..., :2] ** 2).sum(-1, keepdims=True))
    rays, eye = rays @ pose(n)[:3, :3].T, pose(n)[:3, 3]
    a, b = (rays**2).sum(-1), rays @ eye
    z = (np.sqrt(b**2 - a * (eye @ eye - RADIUS**2)) - b) / a
    for path in (colour, depth):
        path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(paint(eye + rays * z[..., None]).round().astype(np.uint8)).save(colour)
    stored = np.rint(z * per_metre).astype(np.uint16)
    stored[:6, :6] = 0
    stored[-6:, -6:] = 65535
    Image.fromarray(stored).save(depth)


def paint(points):
    return 128 + 40 * points


def check_geometry(pack, metres=0.01):
    for episode in pack.all.values():
        frames = episode.frames
        for rgb, depth, lens, camera in zip(frames.rgb, frames.depth, frames.lens, frames.pose):
            v, u = np.nonzero(depth)
            rays = np.stack([u, v, np.ones_like(u)], -1) @ np.linalg.inv(lens).T
            rays *= (depth[v, u] / np.linalg.norm(rays, axis=1))[:, None]
            points = rays @ camera[:3, :3].T + camera[:3, 3]
            assert 0.8 < len(u) / depth.size < 1
            assert np.abs(np.linalg.norm(points, axis=1) - RADIUS).max() < metres
            # Half a source pixel of offset would show as a bias of about half a level.
            assert np.abs((rgb[v, u] - paint(points)).mean(0)).max() < 0.3


def nerfstudio(root, scale=1.0, count=12, **shared):
    frames = []
    for n in range(count):
        draw(root / f"images/{n}.png", root / f"depth/{n}.png", n, k1=shared.get("k1", 0))
        matrix = pose(n) @ np.diag([1, -1, -1, 1])
        matrix[:3, 3] *= scale
        paths = {"file_path": f"./images/{n}.png", "depth_file_path": f"depth\\{n}.png"}
        frames.append({**paths, "transform_matrix": matrix.tolist(), "fl_y": 90})
    lens = {"fl_x": 100, "fl_y": 1, "cx": 58.5, "cy": 46.5, "w": 120, "h": 90}
    (root / "transforms.json").write_text(json.dumps(lens | shared | {"frames": frames[::-1]}))
    return root


def tum(root, without_depth=()):
    lines = {"rgb": [], "depth": [], "groundtruth": []}
    for n in range(12):
        time = 1305031229.5 + n / 30  # float32 would round all of these to one value
        draw(root / f"rgb/{n}.png", root / f"depth/{n}.png", n, per_metre=5000)
        lines["rgb"].append(f"{time:.6f} rgb/{n}.png")
        if n not in without_depth:
            lines["depth"].append(f"{time + 0.015:.6f} depth/{n}.png")
        for shift in (-0.1, 0.2):
            matrix = pose(n + shift)
            values = [*matrix[:3, 3], *Rotation.from_matrix(matrix[:3, :3]).as_quat()]
            lines["groundtruth"].append(f"{time + shift / 30:.6f} " + " ".join(map(str, values)))
    for name, rows in lines.items():
        (root / f"{name}.txt").write_text("\ufeff# header\r\n\r\n" + "\r\n".join(rows))
    return root


def folder(root, numbers):
    for n in numbers:
        stem = f"frame-{5 * n:06d}"
        draw(root / f"{stem}.color.png", root / f"{stem}.depth.png", n)
        np.savetxt(root / f"{stem}.pose.txt", pose(n).round(3))
    return root


def sources(pack):
    return {name for episode in pack.all.values() for name in episode.info["source_frames"]}


@pytest.mark.parametrize("size", [None, 40, 24])
def test_nerfstudio_geometry_survives_resizing(tmp_path, imported, size):
    pack = imported(Nerfstudio(layout=SMALL, image_size=size), nerfstudio(tmp_path / "s"))
    check_geometry(pack)
    assert pack.shapes["frames.depth"][1] == (size or 120)
    assert pack.all["2"].info["source_frames"] == [f"images/{n}.png" for n in (8, 9, 10, 11)]


def test_a_stride_thins_the_sequence(tmp_path, imported):
    pack = imported(Nerfstudio(layout=SMALL, stride=3), nerfstudio(tmp_path / "s"))
    assert sources(pack) == {f"images/{n}.png" for n in (0, 3, 6, 9)}


def test_distortion_is_undone(tmp_path, imported):
    root = nerfstudio(tmp_path / "s", k1=-0.1)
    check_geometry(imported(Nerfstudio(layout=SMALL), root), metres=0.015)


@pytest.mark.parametrize("scale", [0.3, 2.0])
def test_poses_of_another_scale_need_it_stated(tmp_path, imported, scale):
    root = nerfstudio(tmp_path / "s", scale)
    with pytest.raises(PackError, match=r"State data\.pose_scale"):
        imported(Nerfstudio(layout=SMALL), root)
    check_geometry(imported(Nerfstudio(layout=SMALL, pose_scale=1 / scale), root))


@pytest.mark.parametrize(
    ("shared", "message"),
    [
        ({"applied_scale": 1.0}, "COLMAP at an arbitrary scale"),
        ({"camera_model": "EQUIRECTANGULAR"}, "camera_model must be"),
        ({"fl_x": "wide"}, "frame 0 has a value of the wrong kind"),
        ({"w": 90}, "not shaped like 90x90"),
        ({"mask_path": "../mask.png"}, "outside data.path"),
        ({"mask_path": "mask.png"}, r"mask\.png is missing"),
    ],
)
def test_nerfstudio_refusals(tmp_path, imported, shared, message):
    with pytest.raises(PackError, match=message):
        imported(Nerfstudio(layout=SMALL), nerfstudio(tmp_path / "s", count=4, **shared))


def test_blender_variant(tmp_path, imported):
    for shade, split in enumerate(("train", "val", "test")):
        (tmp_path / split).mkdir()
        frames = []
        for n in range(4):
            Image.new("RGBA", (8, 8), (n, shade, 0, 255 * bool(n))).save(
                tmp_path / f"{split}/{n}.png"
            )
            frames.append({"file_path": f"./{split}/{n}", "transform_matrix": pose(n).tolist()})
        text = json.dumps({"camera_angle_x": np.pi / 2, "frames": frames})
        (tmp_path / f"transforms_{split}.json").write_text(text)
    [held] = imported(Nerfstudio(layout=SMALL), tmp_path).episodes("validation")
    np.testing.assert_allclose(held.frames.lens[0], [[4, 0, 3.5], [0, 4, 3.5], [0, 0, 1]])
    assert held.frames.rgb[:2, 0, 0].tolist() == [[255, 255, 255], [1, 1, 0]]
    assert not held.frames.depth.any()


def test_a_dropped_tum_depth_frame_shifts_no_later_pair(tmp_path, imported):
    root = tum(tmp_path / "s", without_depth=[5])
    pack = imported(Tum(layout=SMALL, intrinsics=(100, 90, 58, 46)), root)
    check_geometry(pack)
    assert sources(pack) == {f"rgb/{n}.png" for n in range(12) if n != 5}
    assert pack.fps == 30
    with pytest.raises(PackError, match=r"data\.intrinsics"):
        imported(Tum(layout=SMALL), root)


def test_frame_folders_skip_lost_tracking_and_mend_rotations(tmp_path, imported):
    root = folder(tmp_path / "s", range(10))
    np.savetxt(root / "frame-000015.pose.txt", np.full((4, 4), -np.inf))
    with pytest.raises(PackError, match="needs one"):
        imported(FrameFolder(layout=SMALL), root)
    np.savetxt(root / "camera-intrinsics.txt", K)
    pack = imported(FrameFolder(layout=SMALL), root)
    check_geometry(pack)
    assert pack.meta["steps"] == 9
    assert "frame-000015.color.png" not in sources(pack)
    rotation = pack.all["0"].frames.pose[0, :3, :3]
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-6)


def test_several_sequences_are_split_whole(tmp_path, imported):
    folder(tmp_path / "s/seq-2", range(8))
    folder(tmp_path / "s/seq-10", range(8, 14))
    pack = imported(FrameFolder(layout=SMALL, intrinsics=(100, 90, 58, 46)), tmp_path / "s")
    found = {(episode.group, episode.split) for episode in pack.all.values()}
    assert (len(pack.all), found) == (4, {("seq-2", "train"), ("seq-10", "validation")})


@given(st.integers(1, 200), st.integers(1, 5), st.integers(0, 9), st.integers(1, 5))
def test_surveys_share_no_frame_and_never_show_their_queries(extra, warmup, stream, queries):
    layout, count = SurveyLayout(warmup=warmup, stream=stream, queries=queries), queries + extra
    surveys = cut(count, layout, least=2)
    assert len(surveys) >= min(2, count // (queries + 1))
    used = [frame for survey in surveys for frame in set(survey)]
    assert len(used) == len(set(used))
    assert layout.observed < queries + 1 or sorted(used) == list(range(count))
    for survey in surveys:
        assert len(survey) == layout.total
        assert (np.diff(survey) >= 0).all()
        assert (np.diff(survey[-queries - 1 :]) > 0).all()
