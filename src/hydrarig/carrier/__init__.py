"""Scene carriers: networks that turn posed frames into a volume that any camera can render."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hydrarig.carrier.base import Carrier, SceneStream
    from hydrarig.carrier.schedule import Schedule, WriteMode

_MODULES = {
    "Carrier": "base",
    "FastWeightCarrier": "fastweight",
    "SceneStream": "base",
    "Schedule": "schedule",
    "VoxelCarrier": "voxel",
    "WriteMode": "schedule",
}
__all__ = ["Carrier", "FastWeightCarrier", "SceneStream", "Schedule", "VoxelCarrier", "WriteMode"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
