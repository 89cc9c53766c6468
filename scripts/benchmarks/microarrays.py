"""Place the cores of scanned and drawn arrays, and compare cores in an array with the same alone.

python scripts/benchmarks/microarrays.py [ARRAYS OF EACH KIND]
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from shared_data import DATA

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.microarrays import change_from_alone
from tests.regions.arrays import TROUBLES, outcome, troubled_array
from tests.regions.overviews import GRIDS, MAPS, MASKS, overview, with_line_lost


def place_drawn(trouble: str, seed: int) -> Counter[str]:
    return outcome(troubled_array(seed, trouble))


def place_scanned(map_kind: str, mask_kind: str, side: int | None, name: str) -> Counter[str]:
    array = overview(DATA, name, map_kind=map_kind, mask_kind=mask_kind)
    return outcome(array if side is None else with_line_lost(array, side))


def together_and_alone(name: str, files: list[Path], reduction: int) -> None:
    fields = [np.asarray(Image.open(file).convert("RGB").reduce(reduction)) for file in files]
    for detector, snap_px in (("network", 16), ("network", 1), ("sgms", 16)):
        with tempfile.TemporaryDirectory() as scratch:
            change = change_from_alone(Path(scratch), fields, snap_px=snap_px, detector=detector)
        print(f"{name}, {detector}, corners at multiples of {snap_px} px:")
        print(change.agg(["median", "max"]).map("{:.1%}".format))


if __name__ == "__main__":
    seeds = range(2000, 2000 + int((sys.argv[1:] or [50])[0]))
    with ProcessPoolExecutor() as pool:

        def show(title: str, place: Callable[..., Counter[str]], cases: Iterable[tuple]) -> None:
            counts = sum(pool.map(place, *zip(*cases, strict=True)), Counter[str]())
            print(f"{title}: {counts['wrong']} cores wrong,", dict(counts), flush=True)

        for kind, mask in product(MAPS, MASKS):
            show(f"{kind} map, {mask} mask", place_scanned, product([kind], [mask], [None], GRIDS))
        for kind in MAPS:
            cases = product([kind], MASKS[:1], range(4), GRIDS)
            show(f"{kind} map, lost line and marker", place_scanned, cases)
        for trouble in TROUBLES:
            show(f"drawn, {trouble}", place_drawn, product([trouble], seeds))
    together_and_alone("UCSB", sorted(DATA.glob("stains/ucsb_breast_he/*.png"))[::2][:12], 1)
    together_and_alone("MoNuSeg", sorted(DATA.glob("nuclei/monuseg_train/*[0-9].png"))[::2][:12], 2)
