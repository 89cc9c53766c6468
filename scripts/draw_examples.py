"""Draw the manual's pictures of worked examples and of the viewer, from rendered slides."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from playwright.sync_api import Page, sync_playwright

import wsi_pipeline
from wsi_pipeline.classification.cell_types import type_colours
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import write_pyramid
from wsi_pipeline.report.slide_tumour import paint_zones
from wsi_pipeline.spatial.zones import Bands
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.cases.marks import with_blur
from tests.cases.scenes import MPP, Scene, marker_scene, tumour_scene
from tests.cases.tumours import carcinoma, render
from tests.classification.scenes import write_scene
from tests.microarrays import write_map, write_microarray

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"


def analyse(scene: Scene, folder: Path, stains: str) -> wsi_pipeline.Results:
    path, box = folder / f"{stains}.tif", Box.of_shape(scene.rgb.shape)
    write_pyramid(path, [(box, scene.rgb)], shape=box.shape, pixel_um=(MPP, MPP))
    return wsi_pipeline.run(path, folder / stains, stains=stains)


def classified(scene: Scene, folder: Path) -> wsi_pipeline.SlideResult:
    analyse(scene, folder, "h-e")
    examples = [
        {
            "type": "Feature",
            "geometry": {"type": "MultiPoint", "coordinates": own[:: len(own) // 20][:20].tolist()},
            "properties": {"classification": {"name": name}},
        }
        for name in set(scene.classes)
        for own in [scene.centres[scene.classes == name]]
    ]
    (file := folder / "examples.geojson").write_text(json.dumps(examples))
    return wsi_pipeline.classify(folder / "h-e", folder / "own.json", examples=file).results["h-e"]


def beside(scene: Scene) -> tuple[Figure, Axes, Axes]:
    figure = Figure((9, 4.2), dpi=100, layout="constrained")
    figure.get_layout_engine().set(h_pad=0.12)
    left, right = figure.subplots(1, 2)
    left.imshow(scene.rgb, extent=(0, *scene.rgb.shape[1::-1], 0))
    left.axis("off")
    return figure, left, right


def tumour_size(scene: Scene, result: wsi_pipeline.SlideResult) -> Figure:
    (figure, left, right), nuclei = beside(scene), result.nuclei()
    for name, colour in type_colours(result.summary.cell_types).items():
        own, colour = nuclei[nuclei.cell_type == name], np.divide(colour, 255)
        for outline in shapely.from_wkb(own.geometry):
            left.plot(*outline.exterior.xy, color=colour, linewidth=1)
        right.hist(own.area_um2, np.arange(0, 160, 4), color=colour, alpha=0.7, label=name)
    left.set(xlim=(0, 420), ylim=(420, 0))
    right.set(xlabel="Area (µm²)", ylabel="Nuclei")
    right.legend()
    return figure


def tumour_zones(folder: Path) -> Figure:
    scene, margin_um = render(carcinoma(tils_per_mm2=3000)), 200
    slide = write_scene(folder / "carcinoma.tif", scene)
    result = wsi_pipeline.run(slide, folder / "zones", settings={"map.margin_um": margin_um})[
        "carcinoma"
    ]
    figure, found = Figure((12, 4), dpi=100, layout="constrained"), result.tumour_map()
    left, middle, right = figure.subplots(1, 3)
    picture, frame = paint_zones(found)
    for axes, title in (
        (left, "H&E"),
        (middle, "Zones, border and aggregates; source: epithelium"),
    ):
        axes.imshow(scene.rgb)
        axes.set_title(title)
        axes.axis("off")
    middle.imshow(picture, extent=(0, frame.width, frame.height, 0))
    for line in found.border.geoms:
        middle.plot(*line.xy, color="black")
    for outline, _ in found.aggregates:
        middle.plot(*outline.exterior.xy, color="#006eff")
    bands, edges = result.statistics["map"]["bands"], Bands(margin_um).edges_um
    for (name, colour), counts in zip(
        type_colours(result.summary.cell_types).items(), bands["nuclei"], strict=True
    ):
        density = np.divide(counts, np.where(np.array(bands["mm2"]) > 0.005, bands["mm2"], np.nan))
        right.plot(
            (edges[1:] + edges[:-1]) / 2, density[1:-1], color=np.divide(colour, 255), label=name
        )
    right.axvline(0, color="black", linewidth=0.8)
    right.set(xlabel="Distance from the border (µm)", ylabel="Nuclei per mm²")
    right.legend()
    return figure


def hot_spot(scene: Scene, results: wsi_pipeline.Results) -> Figure:
    (figure, left, right), row = beside(scene), results.slides.iloc[0]
    nuclei = results["h-dab"].nuclei()
    right.scatter(nuclei.x_px, nuclei.y_px, 7, np.where(nuclei.positive, "#8a4a12", "#a9b8e6"))
    centre = row.hotspot_x_px, row.hotspot_y_px
    right.add_patch(Circle(centre, row.hotspot_radius_um / MPP, fill=False, color="red", lw=2))
    left.set_title(f"{row.positive_fraction:.0%} positive in all")
    title = f"{row.hotspot_positive_fraction:.0%} in the hot spot"
    right.set(title=title, aspect=1, xlim=left.get_xlim(), ylim=left.get_ylim())
    right.axis("off")
    return figure


def outlines() -> Figure:
    """One rendered field as it should be analysed, and three ways in which that goes wrong."""
    rgb = render_image(
        Specimen(shape=(560, 560), mpp=0.25, density_per_mm2=5000, diameter_um=8)
    ).rgb
    cases = {
        "Good": (rgb, 0.25),
        "Pixel size given too large": (rgb, 1.1),
        "Out of focus": (with_blur(rgb, np.ones(rgb.shape[:2], np.float32), sigma_px=9), 0.25),
        "Debris counted": (with_debris(rgb), 0.25),
    }
    figure = Figure((11, 3.15), dpi=100, layout="constrained")
    for axes, (title, (image, mpp)) in zip(figure.subplots(1, 4), cases.items(), strict=True):
        nuclei = wsi_pipeline.analyse_image(image, mpp=mpp).nuclei
        axes.imshow(image, extent=(0, 560, 560, 0))
        for outline in shapely.from_wkb(nuclei["geometry"].to_pylist()):
            axes.plot(*outline.exterior.xy, color="#00ff6a", linewidth=1.2)
        axes.set(title=title, xlim=(100, 460), ylim=(460, 100))
        axes.axis("off")
    return figure


def with_debris(rgb: np.ndarray) -> np.ndarray:
    dust = {"diameter_um": 3, "density_per_mm2": 9000, "seed": 1}
    specks = render_image(Specimen(shape=rgb.shape[:2], mpp=0.25, **dust))
    return np.where(specks.labels[..., None] > 0, specks.rgb, rgb)


@contextmanager
def photographed(name: str, results: Path, slide: Path, place: str = "") -> Iterator[Page]:
    with (
        wsi_pipeline.view(results, slide, no_browser=True) as viewer,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 720})
        page.goto(f"{viewer.url}#{place}")
        yield page
        page.get_by_text("All saved").wait_for()
        page.wait_for_selector("#map[aria-busy=false]")
        page.screenshot(path=PICTURES / f"{name}.jpg", quality=80)


def photograph_viewer(folder: Path) -> None:
    (manifest := folder / "ki67.csv").write_text(
        "path,slide_id,patient_id,antibody\nh-dab.tif,007-Ki67,007,Ki-67\n"
    )
    wsi_pipeline.run(manifest, folder / "ki67", stains="h-dab")
    with photographed("viewer", folder / "ki67", manifest, "x=960&y=570&scale=0.62") as page:
        page.get_by_label("Exclude").check()
        page.mouse.move(190, 520)
        page.mouse.down()
        for angle in np.linspace(0, 6.2, 30):
            page.mouse.move(115 + 75 * np.cos(angle), 520 + 60 * np.sin(angle))
        page.mouse.up()
        page.get_by_label("Look").check()
        page.locator("#figures").get_by_text("Excluded").wait_for()


def photograph_microarray(folder: Path) -> None:
    write_microarray(slide := folder / "array.tif")
    wsi_pipeline.run(slide, folder / "array", stains="h-dab", tma=write_map(folder / "map.csv"))
    with photographed("microarray", folder / "array", slide) as page:
        page.get_by_label("Outlines").uncheck()
        page.click("#map", position={"x": 540, "y": 330})


def main() -> None:
    tumour, ki67 = (
        tumour_scene((1024, 1024)),
        marker_scene("nucleus", (1500, 1700), (1120, 560, 470)),
    )
    with tempfile.TemporaryDirectory() as scratch:
        result = classified(tumour, Path(scratch))
        figures = {
            "tumour-size": tumour_size(tumour, result),
            "tumour-zones": tumour_zones(Path(scratch)),
            "outlines": outlines(),
            "ki67-hot-spot": hot_spot(ki67, analyse(ki67, Path(scratch), "h-dab")),
        }
        photograph_viewer(Path(scratch))
        photograph_microarray(Path(scratch))
    for name, figure in figures.items():
        figure.savefig(PICTURES / f"{name}.jpg")


if __name__ == "__main__":
    main()
