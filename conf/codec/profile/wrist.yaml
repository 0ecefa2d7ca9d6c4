# @package codec.profile
# A rotation vector in columns 3 to 5. The other columns are derived from the data.
components:
  - {name: wrist, columns: [3, 4, 5], space: rotvec, tolerance: 0.03}
