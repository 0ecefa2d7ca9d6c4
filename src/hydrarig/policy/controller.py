"""A trained policy with its codec and carrier, acting one step at a time."""

import sys
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from hydrarig.frames import Frames
from hydrarig.policy.base import Policy
from hydrarig.policy.demonstrations import Sight
from hydrarig.policy.observation import Floats, Images, Observation
from hydrarig.policy.spec import words_of

USUAL_EXECUTE = 4
NOTABLE_CLIP = 0.1  # of a column's range


class Controller:
    """Plans a chunk, executes its first `execute` actions, and plans again.

    It drives one episode, given vectors, or B episodes in lockstep, given [B, ...] arrays and
    lists of surveys and instructions. Every action lies between `action_low` and `action_high`.
    """

    def __init__(self, policy: Policy, sight: Sight | None, execute: int | None) -> None:
        self.policy, self._sight, spec = policy, sight, policy.spec
        # Torques and velocities cannot run blind, as position targets can.
        execute = execute or (USUAL_EXECUTE if any(spec.relative) else 1)
        self.execute, self.fps = min(execute, spec.horizon), spec.fps
        self.action_names, self.state_names = spec.action_names, spec.state_names
        self.action_low = np.array(spec.action_low or [-np.inf] * spec.width)
        self.action_high = np.array(spec.action_high or [np.inf] * spec.width)
        self._past: Floats | None = None
        self._queue: list[Floats] = []
        self._warned: set[str] = set()

    @property
    def needs_survey(self) -> bool:
        return self._sight is not None

    @property
    def needs_images(self) -> bool:
        """Whether the next `act` will look at them. The steps within a chunk do not."""
        return bool(self.policy.spec.cameras) and not self._queue

    def reset(
        self,
        previous: ArrayLike,
        survey: Frames | list[Frames | None] | None = None,
        *,
        instruction: str | Sequence[str | None] | None = None,
    ) -> None:
        """Start an episode. `previous` is the action that holds the robot where it is."""
        previous = _rows("previous", previous, self.policy.spec.width)
        surveys = survey if isinstance(survey, list) else [survey] * len(previous)
        if len(surveys) != len(previous):
            raise ValueError(f"got {len(surveys)} surveys for {len(previous)} episodes")
        self._scene = self._perceive(surveys)
        self._instructions = self._read(instruction, len(previous))
        self._past = np.stack([previous, previous], axis=1)
        self._queue, self._seeds = [], np.empty(0, np.int64)

    def act(
        self, state: ArrayLike, *, images: ArrayLike | Mapping[str, ArrayLike] | None = None
    ) -> Floats:
        """The next action. Pass an empty state to a policy that was trained without states.

        `images` are uint8 [H, W, 3] by camera name; a policy with one camera takes any one image.
        """
        if self._past is None:
            raise RuntimeError("no episode is running: call reset(previous, survey) first")
        states = _rows("state", state, self.policy.spec.state)
        if len(states) != len(self._past):
            raise ValueError(f"got {len(states)} states for {len(self._past)} episodes")
        if not self._queue:
            self._queue = list(self._plan(states, self._past, images).swapaxes(0, 1))
        actions = self._limited(self._queue.pop(0))
        self._past = np.stack([self._past[:, 1], actions], axis=1)
        return actions if np.ndim(state) == 2 else actions[0]

    def _plan(self, states: Floats, past: Floats, images: object) -> Floats:
        if not len(self._seeds):  # an episode's samples follow from how it starts
            starts = np.hstack([states, past[:, 1]]).astype(np.float32)
            self._seeds = np.array([zlib.crc32(start.tobytes()) for start in starts]) << 24
        self._seeds = self._seeds + 1
        seen = self._pictures(images, len(states))
        observation = Observation(states, past, self._scene, self._seeds, seen, self._instructions)
        with torch.no_grad():
            chunks = np.asarray(self.policy.predict(observation), np.float64)
        wanted = len(states), self.policy.spec.horizon, self.policy.spec.width
        if chunks.shape != wanted:
            raise ValueError(f"predict must give actions {list(wanted)}, got {list(chunks.shape)}")
        if not np.isfinite(chunks).all():
            raise FloatingPointError("the policy predicted NaN or infinity")
        return chunks[:, : self.execute]

    def _limited(self, actions: Floats) -> Floats:
        limited = actions.clip(self.action_low, self.action_high)
        span = self.action_high - self.action_low
        far = (abs(limited - actions) > NOTABLE_CLIP * span) & (span > 0)
        for column in np.flatnonzero(far.any(axis=0)):
            name = self.action_names[column] if self.action_names else column
            self._warn(f"the policy asked for {name} well outside its limits; it is kept inside")
        return limited

    def _perceive(self, surveys: list[Frames | None]) -> Floats:
        if self._sight is None:
            return np.empty((len(surveys), 0), np.float32)
        if len(given := [frames for frames in surveys if frames is not None]) < len(surveys):
            raise ValueError("this policy was trained with a carrier, so it needs a survey")
        return np.array([self.policy.perceive(scene) for scene in self._sight(given)])

    def _read(self, instruction: str | Sequence[str | None] | None, count: int) -> list[str]:
        if not (known := set(self.policy.spec.words)):
            return []
        given = [instruction] * count if isinstance(instruction, str | None) else instruction
        if len(texts := [text for text in given if text is not None]) != count:
            raise ValueError("this policy was trained on instructions: give each episode one")
        for word in sorted({word for text in texts for word in words_of(text)} - known):
            self._warn(f"no demonstration's instruction has the word {word!r}; it is ignored")
        return texts

    def _pictures(self, images: object, count: int) -> Images:
        if not (cameras := self.policy.spec.cameras):
            return {}
        named: Any = (
            images if isinstance(images, Mapping) else {} if images is None else {"": images}
        )
        if len(named) == len(cameras) == 1:
            named = dict(zip(cameras, named.values()))
        if missing := sorted(cameras.keys() - named.keys()):
            raise ValueError(f"this policy was trained on camera images, and lacks {missing}")
        return {name: _sized(name, named[name], count, *size) for name, size in cameras.items()}

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            print(f"warning: {message}", file=sys.stderr)


def _rows(name: str, values: ArrayLike, width: int) -> Floats:
    rows = np.array(values, dtype=np.float64, ndmin=2)
    if rows.shape[1:] != (width,):
        raise ValueError(f"{name} must have {width} entries, got shape {np.shape(values)}")
    if not np.isfinite(rows).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return rows


def _sized(name: str, values: ArrayLike, count: int, height: int, width: int) -> np.ndarray:
    """[B, height, width, 3], resized as the importers do."""
    images = np.array(values, ndmin=4)
    if images.dtype != np.uint8 or (len(images), *images.shape[3:]) != (count, 3):
        raise ValueError(
            f"images of {name} must be uint8 [H, W, 3], one an episode; "
            f"got {images.dtype} {list(np.shape(values))}"
        )
    if images.shape[1:3] == (height, width):
        return images
    size, how = (width, height), Image.Resampling.BOX
    return np.array([Image.fromarray(image).resize(size, how) for image in images])
