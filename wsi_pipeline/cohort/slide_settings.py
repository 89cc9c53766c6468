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
    def settings_for(stains: str | None, mpp_forced: bool, compartment: str | None) -> Settings:
        own = {"slide.force_mpp": mpp_forced, "score.compartment": compartment}
        settings = load_settings(config, overrides, stains=stains)
        return load_settings(settings, {key: value for key, value in own.items() if value})

    return [settings_for(one.stains, one.mpp_forced, one.compartment) for one in entries]
