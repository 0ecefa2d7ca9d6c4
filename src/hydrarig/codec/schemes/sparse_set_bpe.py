from hydrarig.codec.schemes.unified_set_bpe import UnifiedSetBpe


class SparseSetBpe(UnifiedSetBpe):
    """As `unified_set_bpe`, less the cells that change nothing. A row may stop early."""

    sparse, options, max_arms = True, ("spatial_size",), 1
