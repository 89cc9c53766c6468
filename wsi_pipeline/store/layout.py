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
MAP, TUMOUR, AGGREGATES = "map.json", "tumour.geojson", "aggregates.geojson"
MODEL = "model.json"
DETECTIONS = "detections"
UNREVIEWED = "unreviewed.parquet"
"""The table with the nuclei that a review excludes, so that exclusions can be taken back."""
DEPTHS, LABELS = f"depths in {IMAGES}", f"labels in {IMAGES}"
"""The two parts of the images, which different stages make."""

PRIVATE = ".wsi-pipeline"
"""Holds the lock and unfinished work, and marks the folder as this program's."""

VERDICTS = "review.csv"
MARKS = {"exclusion": "review/exclusions", "example": "review/examples", "tumour": "review/tumour"}
"""The user's own work, beside the slides' folders. Each folder has ID.geojson for a slide."""
EXCLUSIONS, EXAMPLES = MARKS["exclusion"], MARKS["example"]

FAILURES = ".failures"
"""Beside the slides' folders: a summary for each id whose kept result is of another slide."""

DEPTH_STEP_OD = 0.01
"""Optical density of one step of the stored 8-bit depths."""
