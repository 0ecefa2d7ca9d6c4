"""Episode seeds, arranged so that no two uses ever share a scene."""

from typing import Literal, get_args

Purpose = Literal["record", "evaluate", "agent", "agent_evaluate"]

# Four purposes of 2**10 streams of 2**20 episodes fill the 32 bits that dm_control accepts.
STREAMS = 2**10
EPISODES = 2**20


def episode_seed(purpose: Purpose, index: int, stream: int = 0) -> int:
    """The seed of episode `index`; different purposes never give the same seed.

    Streams are independent sets of episodes within a purpose, and repeat every 1,024.
    """
    if not 0 <= index < EPISODES:
        raise ValueError(f"at most {EPISODES} episodes are supported, got episode {index}")
    return (get_args(Purpose).index(purpose) * STREAMS + stream % STREAMS) * EPISODES + index
