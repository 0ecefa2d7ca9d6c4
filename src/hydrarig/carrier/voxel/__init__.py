"""The voxel carrier, which reads RGB-D."""

from hydrarig.carrier.voxel.model import VoxelCarrier

__all__ = ["VoxelCarrier"]
