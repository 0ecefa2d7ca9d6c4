"""The keys under `policy` that every policy gets. See docs/policy.md."""

from dataclasses import dataclass

from hydrarig import ranges


@dataclass(frozen=True, kw_only=True)
class PolicySettings:
    steps: int = 1000
    batch_size: int = 256
    learning_rate: float = 5e-3
    width: int = 128
    horizon: int | None = None
    relative: bool | None = None
    jitter: float = 0.0
    stop_early: bool = True
    bfloat16: bool | None = False
    backbone: str | None = None
    keypoints: tuple[int, ...] = ()
    goal: tuple[int, ...] = ()
    goal_scenes: int = 64

    def __post_init__(self) -> None:
        ranges.at_least(self, 0, "steps", "jitter", "keypoints")
        ranges.at_least(self, 1, "batch_size", "width", "horizon", "goal_scenes")
        ranges.positive(self, "learning_rate")
        if self.goal and (len(set(self.goal)) < max(3, len(self.goal)) or min(self.goal) < 0):
            raise ValueError(
                "goal must be empty or list distinct state indices, starting with a world x, y "
                f"and z, got {list(self.goal)}"
            )
        count = len(self.keypoints)
        if count and (count % 2 or len(set(self.keypoints)) < max(4, count)):
            raise ValueError(
                "keypoints must be empty or list distinct state indices, the x and y of each of "
                f"two points or more, got {list(self.keypoints)}"
            )
