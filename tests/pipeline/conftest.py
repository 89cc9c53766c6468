import pytest

import wsi_pipeline
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import Specimen


@pytest.fixture(scope="session")
def slide(tmp_path_factory):
    """A section on glass, of six 512 px shards."""
    path = tmp_path_factory.mktemp("slide") / "section.tiff"
    write_slide(path, Specimen(shape=(900, 1400), tissue_share=0.6, jpeg_quality=90))
    return path


@pytest.fixture(scope="session")
def undisturbed(slide, tmp_path_factory):
    """The slide's folder after a plain run."""
    results = tmp_path_factory.mktemp("undisturbed")
    wsi_pipeline.run(slide, results)
    return results / "section"
