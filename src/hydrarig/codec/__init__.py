"""Action chunks to tokens and back, within a guaranteed tolerance. See docs/codec.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hydrarig.codec.bimanual import TwoArmCodec, fit_codec, load_codec  # noqa: F401
    from hydrarig.codec.codec import ActionCodec  # noqa: F401
    from hydrarig.codec.decode.generation import ActionLogitsProcessor  # noqa: F401
    from hydrarig.codec.decode.stream import Stream  # noqa: F401
    from hydrarig.codec.profile import Component, Profile  # noqa: F401
    from hydrarig.codec.resampling import resample  # noqa: F401

_MODULES = {
    **dict.fromkeys(["TwoArmCodec", "fit_codec", "load_codec"], "bimanual"),
    **dict.fromkeys(["Component", "Profile"], "profile"),
    "ActionCodec": "codec",
    "ActionLogitsProcessor": "decode.generation",
    "Stream": "decode.stream",
    "resample": "resampling",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
