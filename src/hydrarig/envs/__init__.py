"""Simulator suites, the camera and scripted experts. Importing it registers the tabletop tasks."""

import gymnasium

gymnasium.register("hydrarig/TabletopReach-v0", "hydrarig.envs.gym_api:reach")
gymnasium.register("hydrarig/TabletopPick-v0", "hydrarig.envs.gym_api:pick")
