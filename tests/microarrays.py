"""A rendered Ki-67 microarray, whose patients can be told apart by their positivity."""

from functools import cache

import numpy as np

import wsi_pipeline
from tests.cases.microarray import lay_out_cores
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import write_pyramid
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import DAB, HEMATOXYLIN, Specimen

POSITIVE = {"P1": 0.0, "P2": 0.25, "P3": 0.5, "P4": 0.75, "P5": 1.0}
MAP = [["P1", "P1", "P2", ""], ["P3", "P3", "P2", "P4"], ["P5", "", "P5", "P4"]]
LOST = (1, 1)
DIAMETER_PX = 560


def save_slide(path, rgb, mpp=0.5, quality=90):
    shape = rgb.shape[:2]
    write_pyramid(
        path, [(Box.of_shape(shape), rgb)], shape=shape, pixel_um=(mpp, mpp), jpeg_quality=quality
    )
    return path


def write_map(path, rows=MAP):
    path.write_text("".join(",".join(row) + "\n" for row in rows))
    return path


def write_microarray(path):
    """Gives the centres of its cores."""
    rgb, centres = _render()
    save_slide(path, rgb)
    return centres


@cache
def _render():
    def core(name, seed):
        stains = {"vectors": (HEMATOXYLIN, DAB), "positive_share": POSITIVE[name]}
        return render_image(Specimen(shape=(DIAMETER_PX,) * 2, seed=seed, **stains)).rgb

    fields = [
        [
            core(name, 4 * row + column) if name and (row, column) != LOST else None
            for column, name in enumerate(names)
        ]
        for row, names in enumerate(MAP)
    ]
    return lay_out_cores(fields, DIAMETER_PX)


def change_from_alone(folder, fields, *, snap_px, **options):
    """For cores of 0.6 mm, how far their count and median area in an array are from those alone.

    Only with a ``snap_px`` of 16 do both lie alike on the grids of the mask and of the network.
    """
    fields = [np.pad(one, ((0, 1200), (0, 1200), (0, 0)), "symmetric") for one in fields]
    numbers = np.arange(10, 10 + len(fields)).reshape(-1, 3)
    (folder / "alone").mkdir()
    for name, rows in {"array": numbers, **{f"alone/{n}": [[n]] for n in numbers.flat}}.items():
        rgb, _ = lay_out_cores(
            [[fields[n - 10] for n in row] for row in rows], 1200, snap_px=snap_px
        )
        save_slide(folder / f"{name}.tiff", rgb, quality=None)
    tma = write_map(folder / "map.csv", [[f"P{n}" for n in row] for row in numbers])
    together = wsi_pipeline.run(folder / "array.tiff", folder / "one", tma=tma, **options).cores
    alone = wsi_pipeline.run(folder / "alone", folder / "other", **options).slides
    columns = ["nuclei", "area_um2_median"]
    return (together[columns] / alone[columns] - 1).abs()
