"""A lease that no kill can leave stuck. filelock is slow to import, so import this late."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import SoftFileLease

_WRITING_SECONDS = 2.0


class Lease(SoftFileLease):
    def acquire(self, *arguments: Any, **options: Any) -> Any:
        # A kill between creating the marker and writing it leaves one that filelock never breaks.
        marker = Path(self.lock_file)
        with suppress(FileNotFoundError):
            stat = marker.stat()
            if not stat.st_size and time.time() - stat.st_mtime > _WRITING_SECONDS:
                marker.unlink()
        return super().acquire(*arguments, **options)
