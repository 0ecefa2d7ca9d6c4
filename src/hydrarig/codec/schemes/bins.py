from hydrarig.codec.schemes.shared.merged import MergedScheme


class Bins(MergedScheme):
    """One token a cell, with no merges."""
