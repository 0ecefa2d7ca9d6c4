from hydrarig.codec.schemes.ordered.scheme import Ordered

__all__ = ["Ordered"]
