"""Why a slide should be looked at before its numbers are used."""

from wsi_pipeline.store.summary import Summary

FEW_NUCLEI = 100
MUCH_ARTEFACT = 0.25


def slide_doubts(summary: Summary) -> list[str]:
    """The doubts about a slide that need no other slide to compare with."""
    doubts = list(summary.warnings)
    if summary.run_status != "ok":
        return doubts
    if (summary.nuclei or 0) < FEW_NUCLEI:
        doubts.append(f"Few nuclei ({summary.nuclei}), so the distributions are unsteady.")
    filled = sum(area for name, area in summary.areas_mm2.items() if name != "glass")
    if filled and (share := 1 - summary.areas_mm2["tissue"] / filled) > MUCH_ARTEFACT:
        doubts.append(f"{share:.0%} of the tissue is left out as artefact.")
    return doubts
