"""Scene carriers: networks that turn posed frames into a volume that any camera can render."""

from hydrarig.carrier.base import Carrier, SceneStream
from hydrarig.carrier.fastweight import FastWeightCarrier
from hydrarig.carrier.schedule import Action, Schedule
from hydrarig.carrier.voxel import VoxelCarrier

__all__ = ["Action", "Carrier", "FastWeightCarrier", "SceneStream", "Schedule", "VoxelCarrier"]
