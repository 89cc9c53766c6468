"""Each slide's settings: those of the call, and then what its manifest row says."""

from collections.abc import Iterable
from functools import cache

from wsi_pipeline.cohort.inputs import SlideEntry
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.pipeline.settings import Overrides, Settings, load_settings


def settings_by_slide(
    entries: Iterable[SlideEntry], config: PathLike | Settings | None, overrides: Overrides | None
) -> list[Settings]:
    """The settings of each entry."""

    @cache
    def settings_for(stains: str | None, mpp_forced: bool) -> Settings:
        settings = load_settings(config, overrides, stains=stains)
        return load_settings(settings, {"slide.force_mpp": True}) if mpp_forced else settings

    return [settings_for(entry.stains, entry.mpp_forced) for entry in entries]
