"""Place the cores of many random arrays, and compare real cores in an array with the same alone.

python scripts/benchmarks/microarrays.py [ARRAYS]
"""

import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from shared_data import DATA

from wsi_pipeline.regions.tma.array_map import MapMismatch
from wsi_pipeline.regions.tma.cores import find_cores, squares_in

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.microarrays import change_from_alone
from tests.regions.arrays import as_map, random_array


def place(seed: int) -> Counter[str]:
    array = random_array(seed)
    try:
        cores = find_cores(as_map(array.patients), array.mask, array.grid)
    except MapMismatch:
        return Counter(["arrays that need help"])
    counts = Counter(core.status for core in cores)
    for index, core in enumerate(cores):
        if core.status in ("ok", "small"):
            inside = squares_in(shapely.Polygon(core.outline), array.owners, array.grid)[1]
            own = np.mean(inside[inside > 0] == index + 1)
            counts["given to the wrong patient"] += int(own < 0.5)
            counts["with over a tenth of another's tissue"] += int(own < 0.9)
    return counts


def together_and_alone(name: str, files: list[Path], reduction: int) -> None:
    fields = [np.asarray(Image.open(file).convert("RGB").reduce(reduction)) for file in files]
    for detector, snap_px in (("network", 16), ("network", 1), ("sgms", 16)):
        with tempfile.TemporaryDirectory() as scratch:
            change = change_from_alone(Path(scratch), fields, snap_px=snap_px, detector=detector)
        print(f"{name}, {detector}, corners at multiples of {snap_px} px:")
        print(change.agg(["median", "max"]).map("{:.1%}".format))


if __name__ == "__main__":
    total = Counter[str]()
    with ProcessPoolExecutor() as pool:
        for counts in pool.map(place, range(2000, 2000 + int((sys.argv[1:] or [300])[0]))):
            total.update(counts)
    print(dict(total))
    together_and_alone("UCSB", sorted(DATA.glob("stains/ucsb_breast_he/*.png"))[::2][:12], 1)
    together_and_alone("MoNuSeg", sorted(DATA.glob("nuclei/monuseg_train/*[0-9].png"))[::2][:12], 2)
