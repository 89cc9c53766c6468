"""Map: the tumour's outline, each nucleus's place beside it, and the numbers that follow.

It reads the rows and the mask, and no pixels. Each core of a microarray is mapped on its own, since
its neighbours are other patients.
"""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.errors import WrongChoice
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.measure.markers import markers_in
from wsi_pipeline.pipeline.search import Search
from wsi_pipeline.pipeline.slide_model import read_model
from wsi_pipeline.pipeline.stages.cuts import Cut, cut_core
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.regions.tma.array_map import Core
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.spatial.account import Account
from wsi_pipeline.spatial.lattice import Lattice
from wsi_pipeline.spatial.names import NO_TYPES, TISSUES, ZONES, aggregate_name
from wsi_pipeline.spatial.numbers import join_statistics, unmapped
from wsi_pipeline.spatial.slide_map import join_maps
from wsi_pipeline.spatial.survey import Ground, survey
from wsi_pipeline.spatial.tissues import SQUARE_UM, Cells, Roles
from wsi_pipeline.store.batches import Batches, as_table, write_batch
from wsi_pipeline.store.outlines import keep_edits, write_outlines
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.tumour_map import WHOLE_SLIDE, read_cells, write_map
from wsi_pipeline.tissue.classes import UNSCANNED, Square, sum_blocks


def run(work: Work) -> None:
    """Map the slide, and give each nucleus its distance, zone, tissue and aggregate."""
    arguments = work.hold(work.rows), work.hold(work.cores), work.result, work.workspace.parts
    work.rows = work.rows.with_additions(work.compute(map_slide, work.held_task, *arguments))
    drawn = work.task.drawn_tumour
    keep_edits(work.workspace.folder, work.staged, drawn.file.read_bytes() if drawn else None)


def map_slide(
    task: Task, rows: Batches, cores: list[Core], result: StoredSlide, parts: Folder
) -> list[Folder]:
    """Write the slide's map into its folder. Returns the file of each batch's new columns."""
    types, summary = result.summary.cell_types, result.summary
    markers = markers_in(column.name for column in task.columns if rows.has(column.name))
    prefixes, roles, mask = [one.prefix for one in markers], Roles.of(types), _mask(task, result)
    cuts = {}
    if task.tumour is not None or roles.epithelial.any() or roles.mononuclear.any():
        cuts = {one.core: cut_core(task, one, result.grid, mask) for one in cores if one.outline}
        cuts = cuts if cores else {WHOLE_SLIDE: Cut.whole(task, result.grid, mask)}

    @lru_cache(8 if cores else 1)
    def read(index: int) -> dict[str, tuple[NDArray[np.intp], Cells]]:
        """For each section that has nuclei in a batch, their rows and what they are."""
        cells = read_cells(rows, index, types, markers)
        if not cores:
            return {WHOLE_SLIDE: (np.arange(len(cells.kinds)), cells)}
        names = rows.read(index, ["core"])[0].to_numpy()
        own = {name: np.flatnonzero(names == name) for name in cuts.keys() & set(names)}
        return {name: (at, cells.take(at, cuts[name].corner_px)) for name, at in own.items()}

    accounts = {}
    for name, cut in cuts.items():
        near = rows.near(cut.bounds_px) if cores else range(len(rows))
        batches = (read(index)[name][1] for index in near if name in read(index))
        drawn = task.tumour and task.tumour.moved(-cut.corner_px)
        ground = Ground(cut.grid, cut.mask, cut.task.regions)
        found = survey(batches, roles, ground, drawn, task.settings.map)
        accounts[name] = Account(found, ground.regions, prefixes, task.settings.map)
    if summary.analysed_mm2 and not any(one.has_tumour for one in accounts.values()):
        _check_drawing(task, result.grid, mask)

    files = [parts / f"map-{index}.arrow" for index in range(len(rows))]
    for index, file in enumerate(files):
        count = len(rows.read(index, ["x_px"]))
        columns = _place_nuclei(count, read(index) if accounts else {}, accounts)
        write_batch(file, as_table(columns, task.columns))

    statistics = {}
    for name, account in accounts.items():
        areas = cuts[name].areas() if cores else None
        total, by_region = areas[:2] if areas else (summary.analysed_mm2, summary.region_areas_mm2)
        statistics[name] = account.statistics(total or 0.0, by_region)
    whole = join_statistics(list(statistics.values())) if accounts else unmapped(NO_TYPES)
    placed = [(account, cuts[name].squares) for name, account in accounts.items()]
    picture = join_maps(placed, whole, result.grid, task.settings.map) if accounts else None
    corner = SlideInfo.model_validate(summary.slide).geojson_corner(
        task.settings.slide.geojson_origin
    )
    written = write_outlines(result.folder, picture, corner)
    write_map(result.folder, picture, statistics | {WHOLE_SLIDE: whole}, written)
    return files


def _place_nuclei(
    count: int, sections: dict[str, tuple[NDArray[np.intp], Cells]], accounts: dict[str, Account]
) -> dict[str, object]:
    """Count a batch into its sections' accounts, and give its new columns."""
    distances, first = np.full(count, np.nan, np.float32), 0
    zones, tissues, aggregates = np.full((3, count), -1)
    for name, account in accounts.items():
        if name in sections:
            at, cells = sections[name]
            places, zone = account.add_nuclei(cells)
            distances[at] = np.where(np.isfinite(places.distance_um), places.distance_um, np.nan)
            zones[at], tissues[at] = (
                zone if account.has_tumour else -1,
                places.tissue.astype(int) - 1,
            )
            aggregates[at] = np.where(places.aggregate < 0, -1, first + places.aggregate)
        first += len(account.survey.aggregates)

    def named(numbers: NDArray[np.intp], names: list[str]) -> pa.Array:
        return pa.array(names, pa.string()).take(pa.array(numbers, mask=numbers < 0))

    return {
        "distance_to_tumour_um": np.where(zones < 0, np.nan, distances),
        "zone": named(zones, list(ZONES)),
        "tissue_type": named(tissues, list(TISSUES)),
        "aggregate": named(aggregates, list(map(aggregate_name, range(first)))),
    }


def _mask(task: Task, result: StoredSlide) -> NDArray[np.uint8]:
    """The slide's mask, in which tissue beyond the regions is not mistaken for glass."""
    mask = result.mask()
    if task.tumour and task.regions and (model := read_model(result.folder)):
        searched = Search.of(model, task.regions, task.settings, task.tma).squares
        mask[model.shortlist.wanted(model.grid.squares) & ~searched(model.grid.box, model)] = (
            UNSCANNED
        )
    return mask


def _check_drawing(task: Task, grid: Grid, mask: NDArray[np.uint8]) -> None:
    """Refuse a tumour that lies on glass alone. One that the regions leave out is no mistake."""
    if task.tumour is None or task.drawn_tumour is None or task.tumour.is_empty:
        return
    lattice = Lattice.of(grid, SQUARE_UM)
    squares = np.flatnonzero(sum_blocks(mask != Square.GLASS.value, lattice.factor))
    drawn = task.tumour.area or task.tumour.front.buffer(max(lattice.square_px))
    if not shapely.contains_xy(drawn, *lattice.centres(squares)).any():
        left, top, right, bottom = drawn.bounds
        raise WrongChoice(
            f"{task.drawn_tumour.name}: the tumour misses the tissue of {task.slide_id}. It lies "
            f"on glass, at x {left:.0f} to {right:.0f}, y {top:.0f} to {bottom:.0f}. Check that "
            "it was drawn on this slide, in pixels, or take it back with --tumour none."
        )
