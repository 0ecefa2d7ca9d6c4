"""Has a Python program that a stage starts report to the stage, then steps aside."""

import os
import sys

_HERE = os.path.dirname(__file__)

if __name__ == "sitecustomize":
    if "HYDRARIG_JOURNAL" in os.environ and sys.version_info >= (3, 8):
        __import__("hydrarig_recorder").Recorder(os.environ["HYDRARIG_JOURNAL"], False).install()
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    _ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the one that this has hidden
    except ImportError:
        sys.modules["sitecustomize"] = _ours
