"""A rendered Ki-67 microarray, whose patients can be told apart by their positivity."""

from functools import cache

from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import write_pyramid
from wsi_pipeline.synthetic.microarray import lay_out_cores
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
