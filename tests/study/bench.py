"""A few tiny scans, and all that a user can do with them to one results folder."""

import json
from contextlib import contextmanager, suppress
from errno import ENOSPC
from unittest import mock

import pandas as pd
import shapely

import wsi_pipeline
from tests.cases.microarray import lay_out_cores
from tests.cases.scenes import marker_scene
from tests.classification.scenes import write_scene
from tests.microarrays import save_slide, write_map
from wsi_pipeline.cohort.review import change_marks, save_verdict
from wsi_pipeline.cohort.verdicts import Verdict
from wsi_pipeline.commands.view import Updates
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.synthetic.render import render_image, write_slide
from wsi_pipeline.synthetic.specimen import DAB, HEMATOXYLIN, Specimen

STAINS = {"he0": "", "he1": "", "he2": "", "ki67": "h-dab", "array": "h-dab", "her2": "h-dab"}
SHAPE, CORE_PX = (160, 240), 240
LEFT, RIGHT = shapely.box(0, 0, 120, 160), shapely.box(120, 0, 240, 160)


def write_scans(folder):
    """The array's four cores grow more positive in reading order. Its map fits either way up."""
    for seed in range(3):
        write_slide(folder / f"he{seed}.tif", Specimen(shape=SHAPE, seed=seed))

    def stained(shape, share):
        return Specimen(
            shape=shape, vectors=(HEMATOXYLIN, DAB), positive_share=share, seed=int(share * 10)
        )

    write_slide(folder / "ki67.tif", stained(SHAPE, 0.4))
    write_scene(folder / "her2.tif", marker_scene("membrane", (256, 256)))
    cores = [render_image(stained((CORE_PX, CORE_PX), share)).rgb for share in (0, 0.3, 0.6, 0.9)]
    save_slide(folder / "array.tif", lay_out_cores([cores[:2], cores[2:]], CORE_PX)[0])
    write_map(folder / "map.csv", [["P1", "P2"], ["P3", "P4"]])
    return folder


def feature(geometry, name):
    properties = {"objectType": "annotation", "classification": {"name": name}}
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


def write_features(path, features):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


class Bench:
    """Review steps are saved as the viewer saves them, and ``viewer`` does its slow work."""

    def __init__(self, scans, folder):
        folder.mkdir(exist_ok=True)
        self.scans, self.folder, self.results = scans, folder, folder / "results"
        self.viewer, self.map = Updates(Folder(self.results)), scans / "map.csv"

    def manifest(self, rows, name="m.csv"):
        """Rows map an id to a scan, or to a scan and its patient."""
        lines = ["path,slide_id,patient_id,stains"]
        for slide_id, row in rows.items():
            scan, patient = (row, "p") if isinstance(row, str) else row
            lines.append(f"{self.scans / scan}.tif,{slide_id},{patient},{STAINS.get(scan, '')}")
        (self.folder / name).write_text("\n".join(lines))
        return self.folder / name

    def run(self, rows, **options):
        return wsi_pipeline.run(self.manifest(rows), self.results, **options)

    def slide(self, slide_id):
        return wsi_pipeline.open_results(self.results / slide_id)

    def judge(self, slide_id, status, core=""):
        save_verdict(self.slide(slide_id), Verdict(status, "looked" * bool(status)), core)

    def mark(self, slide_id, kind, *shapes):
        """Replace a slide's marks of one kind with pairs of a geometry and a class."""
        change_marks(self.slide(slide_id), kind, lambda _: [feature(*one) for one in shapes])

    def exclude(self, slide_id, *areas):
        self.mark(slide_id, "exclusion", *((area, "Ignore*") for area in areas))

    def table(self, name):
        """A table as it is on disk, by slide or by core."""
        table = pd.read_csv(self.results / f"{name}.csv")
        return table.set_index({"cores": "core", "patients": "patient_id"}.get(name, "slide_id"))


@contextmanager
def killed_after(count):
    """From some write on, nothing more reaches the disk. Gives the files that were written."""
    written = []

    def guard(name):
        original = getattr(Folder, name)

        def guarded(place, *arguments, **options):
            if len(written) >= count:
                raise OSError(ENOSPC, "killed")
            written.append(place.url)
            return original(place, *arguments, **options)

        return mock.patch.object(Folder, name, guarded)

    with guard("create"), guard("move"), guard("remove"):
        with suppress(OSError, wsi_pipeline.PipelineError):
            yield written
            return
        assert len(written) >= count, "the command failed by itself"
