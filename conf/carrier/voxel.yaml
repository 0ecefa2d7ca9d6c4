model:
  _target_: hydrarig.carrier.voxel.VoxelCarrier
  voxels: 8192    # about this many, as near to cubes as the scene's box allows
  width: 16
  blocks: 1
  cache: 2        # frames that were shown but not fused
  samples: 48     # along each ray
