"""Names and units inside a slide's folder."""

SUMMARY = "summary.json"
TABLE = "nuclei.parquet"
IMAGES = "stains.ome.zarr"
REPORT = "report.html"
THUMBNAIL = "thumbnail.jpg"
MASK = "tissue.png"
REGIONS = "regions.json"
STATISTICS = "statistics.json"
FIELDS = "fields.json"
TMA_MAP, CORES, TMA_DOUBT = "tma.json", "cores.json", "tma-doubt.png"
MODEL = "model.json"
DETECTIONS = "detections"

RESULT_FILES = (
    IMAGES,
    DETECTIONS,
    MODEL,
    TABLE,
    MASK,
    REGIONS,
    STATISTICS,
    TMA_MAP,
    CORES,
    TMA_DOUBT,
    THUMBNAIL,
    FIELDS,
    REPORT,
    SUMMARY,
)
"""All that a result can consist of. The summary is last: it marks the result as finished."""

PRIVATE = ".wsi-pipeline"
"""Holds the lock and unfinished work, and marks the folder as this program's."""

VERDICTS = "review.csv"
EXCLUSIONS, EXAMPLES = "review/exclusions", "review/examples"
"""The user's own work, beside the slides' folders. Each of the two has ID.geojson for a slide."""

FAILURES = ".failures"
"""Beside the slides' folders: a summary for each id whose kept result is of another slide."""

DEPTH_STEP_OD = 0.01
"""Optical density of one step of the stored 8-bit depths."""
