from hydrarig.codec.schemes.shared.merged import MergedScheme, Stages
from hydrarig.codec.schemes.shared.merges import SPATIAL, UNIFIED
from hydrarig.codec.settings import FitSettings


class UnifiedSetBpe(MergedScheme):
    """Sets of cells with end-of-frame marks, merged within and across frames in one stage."""

    linear, marks_frames = False, True

    @staticmethod
    def stages(settings: FitSettings) -> Stages:
        first = [("spatial", SPATIAL, settings.spatial_size)] if settings.spatial_size else []
        return [*first, ("unified", UNIFIED, settings.vocab_size)]
