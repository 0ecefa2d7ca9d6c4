"""The planner's `_target_`, which exported bundles name too."""

from hydrarig.policy.planner.model import TokenPolicy

__all__ = ["TokenPolicy"]
