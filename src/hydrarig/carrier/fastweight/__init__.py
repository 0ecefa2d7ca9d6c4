"""The fast-weight carrier, which reads RGB."""

from hydrarig.carrier.fastweight.model import FastWeightCarrier

__all__ = ["FastWeightCarrier"]
