from hydrarig.codec.schemes.search.scheme import Search

__all__ = ["Search"]
