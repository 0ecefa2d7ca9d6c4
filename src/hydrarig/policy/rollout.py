"""Closed-loop episodes, and what to report of them."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hydrarig.envs.base import Env
from hydrarig.frames import SurveyLayout
from hydrarig.policy.controller import Controller

Result = dict[str, Any]
Film = list[NDArray[np.uint8]]
PICTURE_SIZE, MOST_PICTURES = 128, 60


def roll_out(
    controller: Controller,
    envs: Sequence[Env],
    seeds: Sequence[int],
    layout: SurveyLayout,
    image_size: int,
    films: Sequence[Film] = (),
) -> list[Result]:
    """One episode a seed, in lockstep. Pictures of the first episodes are added to `films`."""
    envs = envs[: len(seeds)]
    for env, seed in zip(envs, seeds):
        env.reset(seed)
    results: list[Result] = [
        {"seed": seed, "scene": env.describe(), "return": 0.0, "best_reward": -np.inf}
        for env, seed in zip(envs, seeds)
    ]
    controller.reset(
        [env.previous_action() for env in envs],
        [env.survey(layout, image_size) if controller.needs_survey else None for env in envs],
        instruction=[env.instruction() for env in envs],
    )
    policy = controller.policy
    while not all(env.done for env in envs):
        states = np.array([env.observation[: policy.spec.state] for env in envs])
        actions = controller.act(states, images=_images(envs) if controller.needs_images else None)
        for env, film in zip(envs, films):
            due = not env.done and env.elapsed % _stride(env) == 0
            if due and (picture := env.picture(PICTURE_SIZE)) is not None:
                film.append(picture)
        for env, action, tokens, result in zip_longest(envs, actions, policy.token_counts, results):
            if not env.done:
                step = env.step(action)
                result["return"] += step.reward
                result["best_reward"] = max(result["best_reward"], step.reward)
                result["success"] = None if step.success is None else bool(step.success)
                result["steps"] = env.elapsed
                if tokens is not None:
                    mean = result.get("tokens", 0.0)
                    result["tokens"] = mean + (tokens - mean) / env.elapsed
    return results


def _images(envs: Sequence[Env]) -> dict[str, NDArray[np.uint8]]:
    views = [env.images() for env in envs]
    return {name: np.array([view[name] for view in views]) for name in views[0]}


def _stride(env: Env) -> int:
    return -(-env.spec.episode_length // MOST_PICTURES)


def save_films(films: Sequence[Film], env: Env, path: Path) -> None:
    """Side by side in one GIF; nothing for a task that cannot be drawn."""
    if films := [film for film in films if film]:
        length = max(map(len, films))
        strips = [np.hstack([film[min(i, len(film) - 1)] for film in films]) for i in range(length)]
        palette = Image.fromarray(strips[0]).quantize(method=Image.Quantize.FASTOCTREE)
        first, *rest = (
            Image.fromarray(strip).quantize(palette=palette, dither=Image.Dither.NONE)
            for strip in strips
        )
        milliseconds = max(20, 1000 * _stride(env) / env.spec.fps)
        first.save(path, save_all=True, append_images=rest, duration=milliseconds, loop=0)


def summarise(results: Sequence[Result], yardsticks: Mapping[str, Any]) -> dict[str, float]:
    """`yardsticks` may hold the `random_return` and `demonstrator_return` that scale `score`."""
    returns = np.array([result["return"] for result in results])
    metrics = {"return": returns.mean(), "return_std": returns.std()}
    metrics["best_reward"] = np.mean([result["best_reward"] for result in results])
    if any(result["success"] is not None for result in results):
        successes = np.array([bool(result["success"]) for result in results])
        metrics["success"] = successes.mean()
        kinds = np.array([str(result["scene"].get("kind", "")) for result in results])
        for kind in sorted(set(kinds) - {""}):
            metrics[f"success_{kind}"] = successes[kinds == kind].mean()
    low, high = (yardsticks.get(f"{name}_return") for name in ("random", "demonstrator"))
    if low is not None and high is not None and high > low:
        metrics["score"] = (returns.mean() - low) / (high - low)
    return {name: float(value) for name, value in metrics.items()}
