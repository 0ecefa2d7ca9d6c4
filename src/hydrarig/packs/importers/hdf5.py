"""Opening HDF5 files, for robomimic and Minari."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from hydrarig.packs.problems import PackError


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    try:
        file = h5py.File(path, "r", locking=False)  # shared filesystems often refuse locks
    except OSError as error:
        raise PackError(f"{path} is not a complete HDF5 file") from error
    with file:
        yield file


def leaves(node: h5py.Group | h5py.Dataset | None, name: str = "") -> dict[str, h5py.Dataset]:
    """Every dataset at or under `node`, by its path from `name`, in order of name."""
    if not isinstance(node, h5py.Group):
        return {} if node is None else {name: node}
    return {
        path: leaf
        for key in sorted(node)
        for path, leaf in leaves(node.get(key), f"{name}/{key}".lstrip("/")).items()
    }
