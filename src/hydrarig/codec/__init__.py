"""Action chunks to tokens and back, within a guaranteed tolerance. See docs/codec.md."""

from hydrarig.codec.arms import TwoArmCodec, fit_codec, load_codec
from hydrarig.codec.codec import ActionCodec
from hydrarig.codec.generation import ActionLogitsProcessor
from hydrarig.codec.profile import Component, Profile
from hydrarig.codec.resampling import resample
from hydrarig.codec.stream import Stream

__all__ = [
    "ActionCodec",
    "ActionLogitsProcessor",
    "Component",
    "Profile",
    "Stream",
    "TwoArmCodec",
    "fit_codec",
    "load_codec",
    "resample",
]
