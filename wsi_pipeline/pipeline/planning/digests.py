"""The version of each stage's algorithm, and the digests that tell analyses apart."""

from collections.abc import Mapping

from wsi_pipeline import __version__
from wsi_pipeline.core.config import digest_of
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.store.stages import Stage, StageStamp, analysis_settings, stage_of

VERSIONS = {Stage.FIT: 4, Stage.DETECT: 4, Stage.MEASURE: 3, Stage.SCORE: 2}
"""Raise a stage's with any change that alters its results, so that old and new are never mixed."""

Stamps = dict[Stage, StageStamp]


def release() -> str:
    """What every process of one run must agree on."""
    return f"{__version__} (algorithm {'.'.join(map(str, VERSIONS.values()))})"


def stamp_stages(
    settings: Settings,
    detector_name: str,
    classifier: str | None = None,
    kept: Mapping[Stage, StageStamp] | None = None,
) -> Stamps:
    """Each stage's stamp, which follows from the one before. ``kept`` stages are not done again."""
    values, stamps, before = analysis_settings(settings.model_dump(mode="json")), {}, detector_name
    for stage, version in VERSIONS.items():
        own = {key: value for key, value in values.items() if stage_of(key) is stage}
        own |= {"classifier": classifier} if stage is Stage.SCORE else {}
        fresh = StageStamp(version=version, digest=digest_of(before, version, own))
        stamps[stage] = (kept or {}).get(stage, fresh)
        before = stamps[stage].digest
    return stamps
