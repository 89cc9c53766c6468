"""The cohort report and a slide's report, driven in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.cohort.stored import random_nuclei, store_outcome, store_slide
from wsi_pipeline import open_results, run, summarize


def listed(page):
    return page.locator("#slides tbody tr:visible .id").all_inner_texts()


def share(page, factor, feature):
    entry = page.locator(f'[data-factor="{factor}"] [data-feature="{feature}"]')
    return int(entry.inner_text().removesuffix("%"))


def all_images_show(page):
    return page.evaluate(
        "document.images.length && [...document.images].every(i => i.naturalWidth)"
    )


def test_stain_follows_the_lab_and_size_does_not(page, example_study):
    page.goto((example_study.folder / "results/report.html").as_uri())
    for stain in ("hematoxylin_vector", "eosin_vector"):
        assert share(page, "lab", stain) > 80
        assert share(page, "grade", stain) < 20
    assert share(page, "grade", "area_um2_median") > 80
    assert share(page, "lab", "area_um2_median") < 20

    size = page.locator('figure[data-feature="area_um2_median"]')

    def gap_between_medians():
        first, second = (bar.bounding_box()["y"] for bar in size.locator(".median").all())
        return abs(first - second)

    by_grade = gap_between_medians()
    page.get_by_role("button", name="lab").first.click()
    assert page.locator("#legend li").all_inner_texts() == ["north (8)", "south (6)"]
    assert gap_between_medians() < by_grade / 3
    expect(size).to_contain_text("within chance")
    page.locator("#factor").select_option("grade")
    assert gap_between_medians() == pytest.approx(by_grade, abs=1)


def test_the_table_sorts_filters_and_leads_to_a_slides_report(page, example_study):
    results = open_results(example_study.folder / "results")
    page.goto((example_study.folder / "results/report.html").as_uri())
    assert listed(page)[:2] == ["broken", "blank"]
    assert all_images_show(page)

    sizes = results.slides.set_index("slide_id")["area_um2_median"]
    for ascending in (True, False):
        page.locator("#slides").get_by_role("button", name="Median area").click()
        assert sizes[listed(page)].dropna().tolist() == sorted(
            sizes.dropna(), reverse=not ascending
        )
        assert set(listed(page)[-2:]) == {"broken", "blank"}
    page.get_by_label("Filter slides").fill("South LOW")
    assert sorted(listed(page)) == ["003-A", "007-A", "011-A"]

    page.locator('figure[data-feature="nuclei_per_mm2"] .dot').last.click()
    expect(page.locator("#slides tr.chosen .id")).to_have_text("012-A")
    page.locator("#slides tr.chosen img").click()
    expect(page.locator("h1")).to_contain_text("012-A")
    expect(page.locator(".headline")).to_contain_text(str(results["012-A"].summary.nuclei))
    assert all_images_show(page)
    assert page.locator("svg.plot").count() >= 2
    outlines = page.locator("#fields .overlay").first
    expect(outlines).to_be_visible()
    page.get_by_label("Show outlines").uncheck()
    expect(outlines).to_be_hidden()
    page.go_back()
    page.get_by_role("link", name="blank").click()
    expect(page.locator("body")).to_contain_text("no tissue")


def test_back_returns_to_the_same_view(page, example_study):
    page.goto((example_study.folder / "results/report.html").as_uri())
    page.locator("#factor").select_option("lab")
    page.locator("#slides").get_by_role("button", name="Median area").click()
    page.get_by_label("Filter slides").fill("ok")
    before = listed(page), page.locator("#legend").inner_text()
    assert "broken" not in before[0]
    page.locator("#slides tr:visible .id a").first.click()
    page.go_back()
    expect(page.locator("#factor")).to_have_value("lab")
    assert (listed(page), page.locator("#legend").inner_text()) == before


def test_an_outlier_hides_no_lab_effect_and_its_own_report_says_so(page, tmp_path):
    for index in range(15):
        lab, area = ("north", 30) if index % 2 else ("south", 34)
        nuclei = random_nuclei(2000, area_um2=110 if index == 14 else area, seed=index)
        months = "NA" if index == 3 else str(10.5 - index)
        store_slide(tmp_path, f"s{index}", nuclei, metadata={"lab": lab, "months": months})
    summarize(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    assert share(page, "lab", "area_um2_median") > 90
    assert page.get_by_role("link", name="s14").get_attribute("href").endswith("#outlier")
    page.locator("#slides").get_by_role("button", name="months").click()
    assert listed(page) == [f"s{index}" for index in (*range(14, 3, -1), 2, 1, 0, 3)]


def test_markup_in_ids_and_columns_stays_text_in_both_reports(page, example_study, tmp_path):
    slide_id = "<img src=x onerror=alert(1)> #?%20&amp;"
    column, value = "<b>site", "</script><script>alert(2)</script>"
    slide = example_study.folder / "example/slides/001-A.tif"
    (tmp_path / "m.csv").write_text(f"path,slide_id,{column}\n{slide},{slide_id},{value}\n")
    run(tmp_path / "m.csv", tmp_path, summarize=False)
    for name in "abc":
        store_slide(tmp_path, name, random_nuclei(200), metadata={column: "=1+1"})
    store_outcome(tmp_path, "d", "failed", reason=value)
    summarize(tmp_path)

    page.goto((tmp_path / "report.html").as_uri())
    page.locator("#factor").select_option(column)
    assert page.locator("#legend li").all_inner_texts() == [f"{value} (1)", "=1+1 (3)"]
    expect(page.locator("#slides .doubts").first).to_contain_text(value)
    page.get_by_role("link", name=slide_id).click()
    expect(page.locator("h1")).to_contain_text(slide_id)


def test_a_cohort_with_nothing_to_compare_still_has_a_report(page, tmp_path):
    store_outcome(tmp_path, "broken", "failed", reason="Cut short.")
    for expected in (["broken"], ["broken", "one"]):
        summarize(tmp_path)
        page.goto((tmp_path / "report.html").as_uri())
        assert listed(page) == expected
        store_slide(tmp_path, "one", random_nuclei(0))
