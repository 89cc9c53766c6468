"""One results folder for the tests of all that reads results. It is made only once."""

import json
from functools import cache

import shapely

import wsi_pipeline
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import DAB, HEMATOXYLIN, Specimen

SCRIPT = '<script>alert("é")</script>'
REGIONS = {
    ("left", "Tumour"): shapely.box(100, 100, 900, 1200),
    ("=1+1", "Tumour"): shapely.Point(850, 600).buffer(250),
    (SCRIPT, "Stroma"): shapely.box(1250, 300, 1700, 1000),
}
"""The first two overlap."""

SPECIMEN = Specimen(shape=(1290, 1810), mpp=(0.27, 0.23), tissue_share=0.6, jpeg_quality=90)


def sample_results(tmp_path_factory):
    """The slides "plain" (H&E), "ki67" (H-DAB, with regions), "blank" and "broken"."""
    return _run_samples(tmp_path_factory.getbasetemp() / "samples")


@cache
def _run_samples(folder):
    folder.mkdir(exist_ok=True)
    write_slide(folder / "plain.tiff", SPECIMEN)
    ki67 = {"vectors": (HEMATOXYLIN, DAB), "positive_share": 0.3}
    write_slide(folder / "ki67.tiff", SPECIMEN.model_copy(update=ki67))
    write_slide(folder / "blank.tiff", Specimen(tissue_share=0))
    (folder / "broken.tiff").write_bytes(b"not a slide")
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(outline),
            "properties": {"name": name, "classification": {"name": class_name}},
        }
        for (name, class_name), outline in REGIONS.items()
    ]
    (folder / "ki67.geojson").write_text(json.dumps(features))
    (folder / "slides.csv").write_text(
        "path,stains,regions\nplain.tiff,,\nki67.tiff,h-dab,ki67.geojson\n"
        "blank.tiff,,\nbroken.tiff,,\n"
    )
    wsi_pipeline.run(
        folder / "slides.csv",
        folder / "results",
        settings={"execution.shard_px": 512},
        summarize=False,
        allow_failed=True,
    )
    return folder / "results"
