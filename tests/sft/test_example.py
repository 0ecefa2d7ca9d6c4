import json

import numpy as np

from hydrarig.envs.tabletop.reach import Reach
from hydrarig.sft.example import RING, ExampleSettings, scene_samples


def red_pixels(rgb):
    rgb = np.asarray(rgb).astype(int)
    return (rgb[..., 0] > 3 * rgb[..., 1]).sum(axis=(-2, -1))


def test_labels_from_geometry_agree_with_the_colours():
    env, settings, moves = Reach(), ExampleSettings(image_size=96), set()
    for index in range(10):
        seen, hidden = scene_samples(env, index, settings)
        assert json.loads(seen.target) == {"visible": True}
        assert red_pixels(seen.frames["frame-1"]) > 10
        assert red_pixels(hidden.frames["frame-1"]) <= 5  # at most the cube's lowest edge

        # The ring runs anticlockwise, so the next view is to the camera's right.
        red = red_pixels(env.survey(RING, 96).rgb[RING.observed :])
        view, move = hidden.proof["view"], json.loads(hidden.target)["move"]
        clear = np.roll(red > 0.25 * red.max(), -view)
        right, left = clear[1:].argmax(), clear[::-1].argmax()
        assert right <= left if move == "right" else left <= right
        moves.add(move)
    assert moves == {"left", "right"}
