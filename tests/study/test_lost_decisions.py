"""No decision is dropped, or moved to other tissue, without a word."""

import shutil
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import shapely

import wsi_pipeline
from tests.runs import COMMAND, snapshot
from tests.study.bench import LEFT, RIGHT, Bench, feature, killed_after, write_features
from wsi_pipeline.cli.main import main
from wsi_pipeline.cohort.review import save_verdict
from wsi_pipeline.cohort.verdicts import Verdict
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.pipeline import execute
from wsi_pipeline.store.summary import write_summary

THRESHOLD = {"stain.positive_threshold_od": 2.0}
ARRAY = {"tma": "array"}
TURNED = ["P4", "P3", "P2", "P1"]


def patients_by_positivity(bench):
    return bench.table("cores").sort_values("dab_mean_mean").patient_id.tolist()


def test_a_turn_and_a_map_outlast_every_run_that_does_not_name_them(bench, tmp_path):
    bench.run(ARRAY, tma=bench.map, tma_turn=180)
    drawn = write_features(
        tmp_path / "all.geojson", [feature(shapely.box(1, 1, 830, 830), "Tumor")]
    )
    for options in (
        {"tma": bench.map, "settings": THRESHOLD},
        {"overwrite": True},
        {"regions": drawn},
    ):
        bench.run(ARRAY, **options)
        assert patients_by_positivity(bench) == TURNED
    assert bench.slide("tma").summary.stain_model.positive_threshold_od == 2.0
    assert (
        main(["run", str(bench.manifest(ARRAY)), "-o", str(bench.results), "--tma-turn", "none"])
        == 0
    )
    assert patients_by_positivity(bench) == TURNED[::-1]
    bench.run(ARRAY, tma_turn=180)
    assert bench.run(ARRAY, tma="none", tma_turn="none", regions="none").cores.empty
    bench.run(ARRAY, tma=bench.map)
    assert patients_by_positivity(bench) == TURNED[::-1]


def test_a_new_map_says_that_it_keeps_the_turn(bench, tmp_path, caplog):
    bench.run(ARRAY, tma=bench.map, tma_turn=180)
    (corrected := tmp_path / "new.csv").write_text("P1,P2\nP3,P5\n")
    bench.run(ARRAY, tma=corrected)
    assert patients_by_positivity(bench)[0] == "P5"
    assert "keeps --tma-turn 180" in caplog.text


def test_a_turn_without_any_map_is_refused(bench):
    with pytest.raises(wsi_pipeline.UsageError, match="need a map"):
        bench.run({"a": "he0"}, tma_turn=180)


def test_an_emptied_cell_takes_back_what_the_row_gave_and_nothing_else(bench, tmp_path):
    def patients(turn, **options):
        rows = f"path,stains,tma,tma_turn\n{bench.scans}/array.tif,h-dab,{bench.map},{turn}\n"
        (tmp_path / "m.csv").write_text(rows)
        wsi_pipeline.run(tmp_path / "m.csv", bench.results, **options)
        return patients_by_positivity(bench)

    assert patients(180) == patients("", tma_turn=180) == patients("") == TURNED
    assert patients("none") == TURNED[::-1]
    assert [patients(180), patients("")] == [TURNED, TURNED[::-1]]


@pytest.mark.parametrize("moment", ["before its turn", "while it is locked"])
def test_an_exclusion_during_a_run_joins_that_runs_turn_and_threshold(bench, monkeypatch, moment):
    bench.run(ARRAY, tma=bench.map)
    original, steps = execute.execute, []

    def review():
        if not steps:
            steps.append(bench.exclude("tma", shapely.box(0, 0, 250, 250)))
            (viewer := threading.Thread(target=bench.viewer.refresh, args=[None])).start()
            viewer.join()

    class Reviewer(wsi_pipeline.Progress):
        def begin(self, slide_ids):
            if moment == "before its turn":
                review()

    monkeypatch.setattr(execute, "execute", lambda *given: (review(), original(*given))[1])
    bench.run(ARRAY, tma_turn=180, settings=THRESHOLD, progress=Reviewer(), summarize=False)
    summary = bench.slide("tma").summary
    assert summary.excluded_mm2 > 0 and summary.stain_model.positive_threshold_od == 2.0
    assert wsi_pipeline.Results(bench.results).cores.set_index("core").excluded_mm2.idxmax() == "B2"


@pytest.mark.parametrize(
    ("rows", "options"),
    [({"x": "he0", "y": "he1"}, {}), ({"b": "he0", "a": "he1"}, {"overwrite": True})],
    ids=["new ids", "swapped ids"],
)
def test_a_review_follows_its_scan_to_another_id(bench, rows, options):
    bench.run({"a": "he0", "b": "he1"})
    bench.judge("a", "rejected")
    bench.exclude("b", LEFT)
    bench.viewer.refresh(None)
    before, on_screen, (first, second) = bench.table("patients"), bench.slide("a"), rows
    results = bench.run(rows, **options)
    assert bench.table("patients").nuclei.equals(before.nuclei)
    assert list(results.rejected) == [first]
    assert [one.stem for one in (bench.results / "review/exclusions").iterdir()] == [second]
    assert not any("review" in warning for warning in results.warnings)
    with pytest.raises(wsi_pipeline.UsageError, match="another id or another scan"):
        save_verdict(on_screen, Verdict("accepted", ""))


def test_a_verdict_typed_under_a_former_id_is_not_passed_over_in_silence(bench):
    bench.run({"a": "he0"})
    bench.run({"b": "he0"})
    (bench.results / "review.csv").write_text("slide_id,qc_status\na,rejected\n")
    assert "go by a former id" in wsi_pipeline.summarize(bench.results).warnings[0]


def test_a_manifest_under_a_new_name_does_not_pool_a_rejected_scan_again(bench):
    bench.run({"a": "he0"})
    bench.judge("a", "rejected")
    results = wsi_pipeline.run(bench.manifest({"x": "he0"}, "second.csv"), bench.results)
    assert results.patients.slides_pooled.tolist() == [0]


def test_a_replaced_scan_sets_its_decisions_aside_until_it_returns(bench, tmp_path, caplog):
    drawn = write_features(tmp_path / "a.geojson", [feature(shapely.box(0, 0, 200, 160), "Tumor")])
    bench.run({"a": "he0"}, regions=drawn)
    bench.exclude("a", LEFT)
    bench.judge("a", "rejected")
    before = wsi_pipeline.summarize(bench.results).slides
    results = bench.run({"a": "he1"}, overwrite=True)
    assert (results.rejected, results["a"].regions) == ({}, None)
    assert "set aside, and return with the old scan: its regions, review" in caplog.text
    assert "a scan that was replaced is set aside: a (replaced" in results.warnings[0]
    results = bench.run({"a": "he0"}, overwrite=True)
    assert results.slides.equals(before) and results.warnings == []


def test_a_cores_verdict_stays_on_its_tissue(bench, tmp_path):
    def rejected():
        cores = bench.table("cores").query("qc_status == 'rejected'")
        return cores.index.tolist(), cores.nuclei.tolist(), cores.dab_mean_mean.tolist()

    bench.run(ARRAY, tma=bench.map)
    (bench.results / "review.csv").write_text("slide_id,Position,qc_status\ntma,a1,rejected\n")
    wsi_pipeline.summarize(bench.results)
    (name,), *numbers = rejected()
    bench.run(ARRAY, tma_turn=180)
    assert (name, rejected()) == ("A1", (["B2"], *numbers))
    assert "tma,B2,rejected" in (bench.results / "review.csv").read_text()
    bench.run(ARRAY, tma="none")
    bench.run({"renamed": "array"}, tma=bench.map, tma_turn=90)
    assert rejected() == (["B1"], *numbers)


def test_a_verdict_from_a_page_that_shows_the_old_turn_lands_on_the_core_that_was_seen(bench):
    on_screen = bench.run(ARRAY, tma=bench.map)["tma"]
    assert on_screen.cores[0].core.core == "A1"
    bench.run(ARRAY, tma_turn=180)
    save_verdict(on_screen, Verdict("rejected", ""), "A1")
    assert wsi_pipeline.Results(bench.results).cores_left_out("tma") == ["B2"]


def test_types_are_taught_to_each_kind_of_slide_apart(bench):
    def types():
        return [set(bench.slide(name).summary.cell_types) for name in ("he", "ki")]

    built_in = set(bench.run({"he": "he0", "ki": "ki67"})["he"].summary.cell_types)
    for name in ("he", "ki"):
        bench.mark(name, "example", (LEFT, f"{name} left"), (RIGHT, f"{name} right"))
        lesson = bench.viewer.learn(name)
        bench.viewer.refresh(None)
    assert types() == [{"he left", "he right"}, {"ki left", "ki right"}]
    assert len(list(bench.results.glob("review/classifier*.json"))) == 2
    lesson.take_back()
    bench.viewer.refresh(None)
    assert types()[0] == {"he left", "he right"} and "ki left" not in types()[1]
    wsi_pipeline.classify(bench.results, classifier="none")
    assert types()[0] == built_in


def test_a_warning_of_dab_outside_the_nuclei_lasts_until_a_compartment_is_named(bench):
    def is_warned():
        return any("--compartment" in one for one in bench.slide("her2").summary.warnings)

    rows = {"her2": "her2", "a": "he0"}
    bench.run(rows)
    assert is_warned()
    bench.judge("a", "accepted")
    bench.exclude("her2", shapely.box(0, 0, 20, 20))
    bench.viewer.refresh(None)
    wsi_pipeline.classify(bench.results, classifier="none")
    assert is_warned()
    for compartment, expected in (("nucleus", False), (None, False), ("none", True)):
        bench.run(rows, compartment=compartment)
        assert is_warned() == expected


def test_a_verdict_only_rebuilds_the_tables(bench):
    bench.run({"a": "he0", "b": "he1"})
    bench.exclude("b", LEFT)
    before = snapshot(bench.results / "a"), snapshot(bench.results / "b")
    bench.judge("a", "rejected")
    bench.viewer.refresh(())
    assert bench.table("patients").slides_pooled.tolist() == [1]
    assert (snapshot(bench.results / "a"), snapshot(bench.results / "b")) == before


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_viewer_that_is_ended_loses_nothing(bench, name):
    bench.run({"a": "he0", "b": "he1"})
    bench.judge("a", "rejected")
    bench.exclude("b", LEFT)
    words = [*COMMAND, "view", bench.results, "--no-browser"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as viewer:
        viewer.stdout.readline()
        viewer.send_signal(signal.Signals[name])
        assert viewer.wait(120) == (-signal.SIGKILL if name == "SIGKILL" else 0)
    if name == "SIGKILL":
        wsi_pipeline.summarize(bench.results)
    (patient,) = bench.table("patients").itertuples()
    assert (patient.slides_pooled, patient.excluded_mm2) == (1, pytest.approx(LEFT.area / 4e6))


def test_exclusions_come_and_go_without_images_or_slides(bench):
    whole = bench.run({"a": "he0"}, settings={"output.images": False})["a"].nuclei()
    bench.exclude("a", LEFT)
    kept = wsi_pipeline.summarize(bench.results)["a"].nuclei(whole.columns[:12])
    assert kept.equals(whole.loc[whole.x_px >= 120, kept.columns].reset_index(drop=True))
    bench.exclude("a")
    assert wsi_pipeline.summarize(bench.results)["a"].nuclei().equals(whole)
    assert not (bench.results / "a/unreviewed.parquet").exists()


def test_an_exclusion_after_a_run_gives_the_result_of_one_before_it(bench, tmp_path):
    bench.run({"a": "ki67"})
    bench.exclude("a", LEFT)
    bench.run({"a": "ki67"}, settings=THRESHOLD)
    bench.exclude("a", RIGHT)
    bench.viewer.refresh(["a"])
    fresh = Bench(bench.scans, tmp_path / "fresh")
    shutil.copytree(bench.results / "review", fresh.results / "review")
    fresh.run({"a": "ki67"}, settings=THRESHOLD)
    redone, direct = bench.slide("a"), fresh.slide("a")
    assert redone.nuclei().equals(direct.nuclei()) and redone.statistics == direct.statistics
    assert np.array_equal(redone.labels().compute(), direct.labels().compute())
    assert np.unique(redone.labels().compute())[1:].tolist() == redone.nuclei().nucleus_id.tolist()


def test_a_default_that_has_changed_since_blocks_no_review_and_ends_with_its_result(bench):
    summary = bench.run({"a": "he0"})["a"].summary
    summary.settings["measure"]["max_radius_um"] = 21.0
    write_summary(Folder(bench.results / "a"), summary)
    bench.exclude("a", LEFT)
    kept = bench.run({"a": "he0"})["a"].summary
    assert kept.excluded_mm2 > 0 and kept.settings["measure"]["max_radius_um"] == 21
    renewed = bench.run({"a": "he0"}, overwrite=True)["a"].summary
    assert renewed.settings["measure"] == wsi_pipeline.Settings().measure.model_dump(mode="json")


def test_a_slide_of_format_1_takes_an_exclusion_and_gives_it_back(bench):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", bench.results)
    old = bench.slide("a")
    whole, digest = old.nuclei(), old.summary.settings_digest
    bench.exclude("a", shapely.box(0, 0, middle := whole.x_px.median(), 200))
    new = wsi_pipeline.summarize(bench.results)["a"]
    assert new.nuclei().nucleus_id.tolist() == whole.nucleus_id[whole.x_px >= middle].tolist()
    assert new.summary.settings_digest == digest and "label image" in new.summary.warnings[-1]
    bench.exclude("a")
    again = wsi_pipeline.summarize(bench.results)["a"]
    assert (
        again.nuclei(whole.columns).equals(whole) and again.summary.warnings == old.summary.warnings
    )


def test_a_slide_that_cannot_be_brought_up_to_date_is_named_and_blocks_no_other(bench):
    bench.run({"a": "he0", "b": "he1"})
    bench.exclude("b", LEFT)
    (bench.results / "review/exclusions/a.geojson").write_text("{")
    results = wsi_pipeline.summarize(bench.results)
    assert results["b"].summary.excluded_mm2 > 0
    assert any(one.startswith("Not up to date with all decisions: a.") for one in results.warnings)


def test_an_archived_slide_takes_a_new_threshold_and_the_record_needs_no_users_file(
    bench, tmp_path
):
    drawn = write_features(tmp_path / "Smith.geojson", [feature(LEFT, "Tumor")])
    slide = Path(shutil.copy(bench.scans / "ki67.tif", tmp_path / "Smith.tif"))
    (manifest := tmp_path / "m.csv").write_text("path,slide_id\nSmith.tif,a\n")
    before = wsi_pipeline.run(manifest, bench.results, stains="h-dab", regions=drawn).slides.iloc[0]
    assert not any(b"Smith" in content for content in snapshot(bench.results).values())
    slide.unlink(), drawn.unlink()
    settings = THRESHOLD | {"measure.ring_um": 4}
    after = wsi_pipeline.run(
        manifest, bench.results, settings=settings, allow_failed=True
    ).slides.iloc[0]
    assert after.nuclei == before.nuclei and after.positive_nuclei < before.positive_nuclei


@pytest.mark.parametrize("writes", (3, 4, 6, 8))
def test_a_rename_that_is_killed_is_whole_or_not_begun(bench, writes):
    bench.run({"a": "he0"})
    bench.judge("a", "rejected")
    bench.exclude("a", LEFT)
    with killed_after(writes):
        bench.run({"b": "he0"})
    assert not wsi_pipeline.Results(bench.results).patients.get("slides_pooled").any()
    results = bench.run({"b": "he0"})
    assert list(results.rejected) == ["b"] and results["b"].summary.excluded_mm2 > 0
