"""Why a slide should be looked at before its numbers are used."""

from wsi_pipeline.store.summary import Summary

FEW_NUCLEI = 100


def slide_doubts(summary: Summary) -> list[str]:
    """The doubts about a slide that need no other slide to compare with."""
    doubts = list(summary.warnings)
    if summary.run_status == "ok" and (summary.nuclei or 0) < FEW_NUCLEI:
        doubts.append(f"Few nuclei ({summary.nuclei}), so the distributions are unsteady.")
    return doubts
