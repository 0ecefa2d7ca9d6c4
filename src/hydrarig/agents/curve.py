"""An agent's learning curve."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


class LearningCurve:
    def __init__(self) -> None:
        self.episodes: list[tuple[int, float]] = []  # step, return
        self.evaluations: list[tuple[int, dict[str, float]]] = []  # step, scores

    def best(self) -> tuple[int, dict[str, float]]:
        """The evaluation with the most successes, then the highest return, then the latest."""
        return max(self.evaluations, key=lambda e: (e[1].get("success", 0), e[1]["return"], e[0]))

    def draw(self, path: Path) -> None:
        figure = Figure(figsize=(6, 3.6), layout="constrained")
        axes = figure.subplots(subplot_kw={"xlabel": "steps", "ylabel": "return"})
        axes.plot(*zip(*self.episodes), ".", color="silver", label="training episodes")
        returns = [(step, scores["return"]) for step, scores in self.evaluations]
        axes.plot(*zip(*returns), "o-", label="evaluation")
        axes.legend()
        figure.savefig(path)

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": list(self.episodes), "evaluations": list(self.evaluations)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.episodes, self.evaluations = list(state["episodes"]), list(state["evaluations"])
