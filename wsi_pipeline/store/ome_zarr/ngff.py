"""OME-NGFF 0.5 metadata."""

from collections.abc import Sequence
from typing import Any

from wsi_pipeline.core.grid import Grid

SPACE_AXES = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]


def _multiscale(name: str, grid: Grid, levels: int, *, averaged: bool) -> dict[str, Any]:
    """Coordinates are µm from the slide's top-left corner; NGFF places a pixel by its centre."""
    datasets = []
    for level in range(levels):
        scale = [side * 2**level for side in grid.pixel_um]
        # A picked pixel stays where it was at level 0, a mean lies amid its sources.
        shift = [side / 2 for side in (scale if averaged else grid.pixel_um)]
        transformations = [
            {"type": "scale", "scale": [1.0] * averaged + scale},
            {"type": "translation", "translation": [0.0] * averaged + shift},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": transformations})
    axes = [{"name": "c", "type": "channel"}] * averaged + SPACE_AXES
    kind = "mean" if averaged else "nearest"
    return {"name": name, "type": kind, "axes": axes, "datasets": datasets}


def image_attributes(
    grid: Grid, levels: int, stains: Sequence[tuple[str, Sequence[float]]], step_od: float
) -> dict[str, Any]:
    """Attributes of the root group. Each channel is shown in its stain's colour, up to 1.5 OD."""
    channels = [
        {
            "label": name,
            "color": "".join(f"{round(255 * 10**-density):02X}" for density in vector),
            "window": {"min": 0, "max": 255, "start": 0, "end": round(1.5 / step_od)},
            "active": True,
        }
        for name, vector in stains
    ]
    return {
        "ome": {
            "version": "0.5",
            "multiscales": [_multiscale("stains", grid, levels, averaged=True)],
            "omero": {"channels": channels},
        },
        "wsi_pipeline": {"optical_density_per_step": step_od, "grid": grid.model_dump(mode="json")},
    }


def label_attributes(name: str, grid: Grid, levels: int, values: dict[int, str]) -> dict[str, Any]:
    """Attributes of a label image, whose ``values`` are named if they are classes."""
    label: dict[str, Any] = {"source": {"image": "../../"}}
    if values:
        label["properties"] = [{"label-value": k, "class": v} for k, v in values.items()]
    multiscales = [_multiscale(name, grid, levels, averaged=False)]
    return {"ome": {"version": "0.5", "multiscales": multiscales, "image-label": label}}
