"""What the files of earlier formats say, in the terms of the current one. None is rewritten."""

from typing import Any

from wsi_pipeline.spatial.names import NOT_MAPPED
from wsi_pipeline.spatial.numbers import unmapped

Json = dict[str, Any]


def migrate_summary(fields: Json) -> Json:
    if fields["format_version"] > 1:
        return fields
    areas = fields.get("region_areas_mm2")
    # Format 1 tells a file of nothing but exclusions only by the name of its one region.
    is_whole = areas is None or list(areas["regions"]) == ["Whole slide"]
    stamp = {"version": 1, "digest": fields.get("settings_digest") or ""}
    return fields | {
        "analysed_within": "slide" if is_whole else "regions",
        "stages": dict.fromkeys(("fit", "detect", "measure", "score"), stamp),
    }


def migrate_statistics(fields: Json) -> Json:
    if "flags" not in fields:
        _migrate_first_statistics(fields)
    if "map" not in fields:
        sums = {
            f"{tissue}_{name}": value
            for tissue, own in fields.pop("tissues", {}).items()
            for name, value in own.items()
            if value is not None
        }
        fields["map"] = unmapped(NOT_MAPPED, sums)
    return fields


def _migrate_first_statistics(fields: Json) -> None:
    fields["flags"] = ["positive"] if fields.pop("has_positive") else []
    for tally in (fields["slide"], *fields["classes"].values(), *fields["regions"].values()):
        tally["flagged"] = [tally.pop("positive")][: len(fields["flags"])]
    fields |= {"types": {}, "hotspot": None}
    fields["region_classes"] = {name: one.pop("class") for name, one in fields["regions"].items()}
