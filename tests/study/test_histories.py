"""After any history, a folder's tables are those of a fresh one with the same decisions.

`History` keeps its own account of the decisions, by scan, and never looks at the study's record.
"""

import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import shapely

import wsi_pipeline
from tests.study.bench import STAINS, Bench, feature, killed_after, write_features
from wsi_pipeline.cohort.review import save_verdict
from wsi_pipeline.cohort.verdicts import Verdict

SCANS = ("he0", "he1", "he2", "ki67", "array")
CORNERS = {"top left": (0, 0), "bottom right": (1, 1)}
SETTINGS = {"stain.positive_threshold_od": (0.3, 2.0, "none"), "measure.ring_um": (3, "none")}
AREAS = (shapely.box(20, 20, 90, 100), shapely.box(150, 40, 230, 230), shapely.box(60, 60, 170, 90))


class History:
    def __init__(self, bench, seed):
        self.bench, self.chance, self.log = bench, random.Random(seed), []
        self.rows, self.decided, self.last_scan = {}, {}, {}
        self.scoring, self.types, self.lessons, self.ids = {}, {}, [], iter(range(100))
        self.drawn = write_features(
            bench.folder / "drawn.geojson", [feature(shapely.box(10, 10, 230, 150), "Tumor")]
        )
        self.list_slides({"a": ("he0", "p0"), "b": ("ki67", "p0"), "c": ("array", "")})
        self.choose("c", tma=bench.map)()

    def step(self):
        """Do one thing plainly, or two at once, or one that is killed."""
        chance = self.chance
        makers = [self.new_option, self.new_option, self.verdict, self.exclusion, self.tumour]
        how = chance.choice(["plain", "manifest", "manifest", "together", "killed", "types"])
        self.log.append(how)
        if how == "manifest":
            self.edit_manifest()
        elif how == "types":
            self.teach()
        elif how == "plain":
            chance.choice(makers)()()
        elif how == "together":
            commands = [self.new_option(), chance.choice([*makers[2:], self.summarize])()]
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(lambda command: command(), commands))
        else:
            command = chance.choice(makers)()
            with killed_after(chance.choice([2, 4, 9, 14, 20, 26, 32])) as written:
                command()
            if not any(re.search(r"journal|\.study/s|/review", name) for name in written):
                command()  # It was killed before it had saved its decision.
            wsi_pipeline.summarize(self.bench.results)

    def pick(self, scans=SCANS):
        slide_id = self.chance.choice(
            [one for one in self.rows if self.rows[one][0] in scans] or [None]
        )
        return slide_id, slide_id and self.decided[self.rows[slide_id][0]]

    # Each of these notes a decision, and gives the command that makes it.

    def choose(self, slide_id, settings=(), **options):
        self.log.append((slide_id, settings, options))
        decided = self.decided[self.rows[slide_id][0]]
        decided["settings"] |= dict(settings)
        decided["options"] |= options
        self.scoring |= {key: value for key, value in dict(settings).items() if "threshold" in key}
        manifest = self.bench.manifest(self.rows)
        return partial(
            wsi_pipeline.run,
            manifest,
            self.bench.results,
            only=[slide_id],
            settings=dict(settings),
            **options,
        )

    def new_option(self):
        chance, (slide_id, _) = self.chance, self.pick()
        key = chance.choice(list(SETTINGS))
        options = [{"settings": {key: chance.choice(SETTINGS[key])}}]
        if self.rows[slide_id][0] == "array":
            options += [
                {"tma": self.bench.map, "tma_turn": chance.choice([0, 90, 180, "none"])}
            ] * 2
            options += [{"tma": self.bench.map}]
        else:
            options += [
                {"regions": chance.choice([self.drawn, "none"])},
                {"tumour": chance.choice([self.drawn, "none"])},
            ]
        return self.choose(slide_id, **chance.choice(options))

    def verdict(self):
        (slide_id, decided), status = self.pick(), self.chance.choice(["accepted", "rejected", ""])
        on_screen = self.bench.slide(slide_id)
        corner = self.chance.choice(list(CORNERS)) if on_screen.cores else ""
        self.log.append((slide_id, corner, status))
        decided["verdicts"][corner] = status
        return self.review(partial(judge, on_screen, corner, status), ())

    def exclusion(self):
        return self.marks("exclusion", "Ignore*")

    def tumour(self):
        return self.marks("tumour", "Tumor")

    def marks(self, kind, name):
        slide_id, decided = self.pick()
        decided[kind] = [
            (area, name) for area in self.chance.sample(AREAS, self.chance.randrange(3))
        ]
        self.log.append((slide_id, kind, len(decided[kind])))
        return self.review(partial(self.bench.mark, slide_id, kind, *decided[kind]), [slide_id])

    def summarize(self):
        return partial(wsi_pipeline.summarize, self.bench.results)

    def review(self, save, slide_ids):
        return lambda: (save(), self.bench.viewer.refresh(slide_ids))

    # These are done at once.

    def teach(self):
        bench, chance, (slide_id, _) = self.bench, self.chance, self.pick(SCANS[:4])
        how = chance.choice(["learn", "learn", "classify", "undo", "none"])
        self.log.append((slide_id, how))
        if how == "none" or slide_id is None:
            wsi_pipeline.classify(bench.results, classifier="none")
            self.types = {}
        elif how == "undo" and self.lessons:
            lesson, kind, taught, before = self.lessons.pop()
            if self.types.get(kind) == taught:
                lesson.take_back()
                self.types[kind] = before
        elif how != "undo":
            names = chance.sample(["Tumor", "Stroma", "Lymphocyte"], 2)
            halves = shapely.box(0, 0, 240, 80), shapely.box(0, 80, 240, 160)
            bench.mark(slide_id, "example", *zip(halves, names, strict=True))
            kind, file = (
                STAINS[self.rows[slide_id][0]],
                bench.folder / f"types-{next(self.ids)}.json",
            )
            if how == "learn":
                lesson = bench.viewer.learn(slide_id)
                saved = bench.results.glob("review/classifier*.json")
                shutil.copy(
                    next(one for one in saved if ('"dab"' in one.read_text()) == bool(kind)), file
                )
                self.lessons.append((lesson, kind, file, self.types.get(kind)))
            else:
                examples = bench.results / f"review/examples/{slide_id}.geojson"
                wsi_pipeline.classify(bench.results, file, examples=examples)
            self.types[kind] = file
        bench.viewer.refresh(None)

    def edit_manifest(self):
        chance, rows = self.chance, dict(self.rows)
        for _ in range(chance.choice([1, 2])):
            (one, other), new_id = chance.sample(list(rows), 2), f"s{next(self.ids)}"
            spare = [scan for scan in SCANS if scan not in {row[0] for row in rows.values()}]
            how = chance.choice(["rename", "rename", "swap", "patient", "drop", "replace", "add"])
            if how == "rename":
                rows[new_id] = rows.pop(one)
            elif how == "swap":
                rows[one], rows[other] = rows[other], rows[one]
            elif how == "drop" and len(rows) > 2:
                del rows[one]
            elif how in ("replace", "add") and spare:
                rows[one if how == "replace" else new_id] = chance.choice(spare), "p1"
            else:
                rows[one] = rows[one][0], chance.choice(["p0", "p1"])
        self.list_slides(rows, kill=chance.choice([None, None, 3, 6, 30, 60]))

    def list_slides(self, rows, kill=None):
        """A new scan is analysed like the one that it replaces, or else as the folder says."""
        self.log.append((rows, kill))
        replaced = {
            name: self.last_scan[name]
            for name, (scan, _) in rows.items()
            if self.last_scan.get(name, scan) != scan
        }
        for name, (scan, _) in rows.items():
            settings = (
                self.decided[replaced[name]]["settings"] if name in replaced else self.scoring
            )
            self.decided.setdefault(
                scan, {"settings": dict(settings), "options": {}, "verdicts": {}}
            )
        self.rows, self.last_scan = (
            rows,
            self.last_scan | {name: row[0] for name, row in rows.items()},
        )
        command = partial(self.bench.run, rows, overwrite=bool(replaced))
        if kill is not None:
            with killed_after(kill):
                command()
            wsi_pipeline.summarize(self.bench.results)
        command()

    def start_afresh(self, fresh):
        """Make each decision once, in an empty folder."""
        for slide_id, (scan, _) in self.rows.items():
            decided = self.decided[scan]
            for kind, folder in (("exclusion", "exclusions"), ("tumour", "tumour")):
                file = fresh.results / f"review/{folder}/{slide_id}.geojson"
                write_features(file, [feature(*one) for one in decided.get(kind, ())])
            settings = dict.fromkeys(SETTINGS, "none") | decided["settings"]
            options = decided["options"] | {"classifier": self.types.get(STAINS[scan])}
            result = fresh.run(
                self.rows, only=[slide_id], settings=settings, summarize=False, **options
            )
            for corner, status in decided["verdicts"].items():
                judge(result[slide_id], corner, status)
        wsi_pipeline.summarize(fresh.results)


def judge(result, corner, status):
    """Judge a slide, or the core in one of its corners."""
    cores = sorted((one.core for one in result.cores), key=lambda core: core.x_px + core.y_px)
    core = cores[-CORNERS[corner][0]].core if corner else ""
    save_verdict(result, Verdict(status, ""), core)


def tables(bench):
    return {
        file.name: file.read_text()
        for file in bench.results.glob("*.csv")
        if file.name != "review.csv"
    }


def check_history(bench, seed, steps):
    history = History(bench, seed)
    for _ in range(steps):
        history.step()
    history.start_afresh(fresh := Bench(bench.scans, bench.folder / "fresh"))
    assert "slides.csv" in tables(bench)
    assert tables(bench) == tables(fresh), history.log


@pytest.mark.parametrize("seed", range(5))
def test_any_history_ends_with_the_tables_of_a_fresh_folder(bench, seed):
    check_history(bench, seed, steps=12)
