"""The cohort report and a slide's report, driven in Chromium and in Firefox."""

import re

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
    page.locator("#explained").get_by_role("button", name="lab").click()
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
    expect(page.locator(".headline").first).to_contain_text(str(results["012-A"].summary.nuclei))
    assert all_images_show(page)
    assert page.locator("svg.plot").count() >= 2
    outlines = page.locator("#fields .overlay").first
    expect(outlines).to_be_visible()
    page.get_by_label("Show outlines").uncheck()
    expect(outlines).to_be_hidden()
    page.go_back()
    page.get_by_role("link", name="blank").click()
    expect(page.locator("body")).to_contain_text("no tissue")


def view(page):
    """The order of the slides, the grouping, and how far the page and the table are scrolled."""
    place = "[scrollY, document.querySelector('#slides .scroll').scrollTop].map(Math.round)"
    return listed(page), page.locator("#legend").inner_text(), page.evaluate(place)


@pytest.mark.parametrize("way_back", ["Back", "All slides", "reload"])
def test_the_view_and_the_place_are_kept(page, example_study, way_back):
    page.set_viewport_size({"width": 1100, "height": 600})
    page.goto((example_study.folder / "results/report.html").as_uri())
    page.locator("#factor").select_option("lab")
    page.locator("#slides").get_by_role("button", name="Median area").dblclick()
    page.get_by_label("Filter slides").fill("ok")
    link = page.locator("#slides tr:visible .id a").last
    link.scroll_into_view_if_needed()
    before = view(page)
    assert "broken" not in before[0] and "north" in before[1] and all(before[2])
    if way_back == "reload":
        page.reload()
    else:
        link.click()
        expect(page.locator("h1")).to_contain_text(before[0][-1])
        page.go_back() if way_back == "Back" else page.get_by_text("All slides").click()
        expect(link).to_be_focused()
    assert view(page) == before


def test_firefox_sorts_enlarges_a_field_and_finds_its_way_back(firefox, example_study):
    def seen():
        names = "[...document.querySelectorAll('#slides .id')].map(cell => cell.innerText)"
        return firefox.run(names), firefox.text("#legend"), firefox.run("Math.round(scrollY)")

    firefox.visit((example_study.folder / "results/report.html").as_uri())
    firefox.click('[data-factor="lab"] button')
    for _ in range(2):
        firefox.click("#slides th button")
    link = '#slides .id a[href^="012-A"]'
    firefox.ask(link, "scrollIntoView({block: 'center'})")
    before = seen()
    assert before[0][:2] == ["012-A", "011-A"] and "north" in before[1] and before[2]
    firefox.click(link)
    firefox.sees("h1", "012-A")
    firefox.until(lambda: firefox.run("document.readyState"), "complete".__eq__)
    firefox.click(".enlarge")
    firefox.press("ArrowRight")
    firefox.sees("dialog", "Field 2")
    firefox.press("Escape")
    firefox.click(".kind a")
    firefox.until(seen, lambda now: now == before)


def test_to_check_shows_the_doubtful_in_the_same_order_and_a_link_shows_the_same(
    page, browser, example_study
):
    page.goto((example_study.folder / "results/report.html").as_uri())
    page.locator("#factor").select_option("lab")
    page.locator("#slides").get_by_role("button", name="Slide").click()
    doubtful = page.locator(".headline div", has_text="To check").get_by_role("link")
    doubtful.click()
    page.reload()
    assert listed(page) == sorted(listed(page)) and listed(page)[-2:] == ["blank", "broken"]
    assert len(listed(page)) == int(doubtful.inner_text()) < 16
    with browser.new_page(offline=True) as other:
        other.goto(page.url)
        assert view(other)[:2] == view(page)[:2] and "north" in view(other)[1]


def test_the_table_sorts_on_a_phone_and_keeps_the_names_in_view_on_a_tablet(page, example_study):
    sizes = open_results(example_study.folder / "results").slides.set_index("slide_id")
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto((example_study.folder / "results/report.html").as_uri())
    page.get_by_label("Sort slides").select_option(label="Median area (µm²) ▼")
    assert sizes.area_um2_median[listed(page)[:-2]].is_monotonic_decreasing
    assert page.evaluate("document.documentElement.scrollWidth") == 380

    page.set_viewport_size({"width": 700, "height": 700})
    table, name = page.locator("#slides .scroll"), page.locator("#slides .id").first
    assert table.evaluate("table => (table.scrollLeft = 9999, table.scrollLeft)") > 200
    name.scroll_into_view_if_needed()
    assert table.evaluate("table => table.scrollLeft") > 200
    assert name.bounding_box()["x"] == pytest.approx(table.bounding_box()["x"], abs=2)


def test_three_outliers_hide_no_lab_effect_and_typed_numbers_sort_as_numbers(page, tmp_path):
    typed = ["0,5", "1.25", "1.5", "2", "9", "10", "10a", ">90", "100", "unknown", "NA"]
    for index in range(15):
        lab, area = ("north", 30) if index % 2 else ("south", 34)
        nuclei = random_nuclei(2000, area_um2=110 if index > 11 else area, seed=index)
        months = typed[10 - index] if index <= 10 else ""
        store_slide(tmp_path, f"s{index}", nuclei, metadata={"lab": lab, "months": months})
    summarize(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    assert share(page, "lab", "area_um2_median") > 90
    expect(page.locator('figure[data-feature="area_um2_median"]')).to_contain_text("3 outliers")
    checked = page.locator("#slides tr", has=page.locator(".badge.doubt")).locator(".id a")
    assert sorted(checked.all_inner_texts()) == ["s12", "s13", "s14"]
    assert checked.first.get_attribute("href").endswith("#outlier")

    months = page.locator('#slides [data-label="months"]')
    for expected in (typed[:10], [*typed[8::-1], "unknown"]):
        page.locator("#slides").get_by_role("button", name="months").click()
        assert months.all_inner_texts()[:10] == expected


def test_the_methods_hold_no_word_to_the_user(page, example_study):
    page.goto((example_study.folder / "results/report.html").as_uri())
    methods = page.inner_text("#methods")
    assert "The slides (n = 14) were analysed with wsi-pipeline" in methods
    assert "Of 16 slides, 1 had no tissue and 1 could not be analysed, leaving 14." in methods
    assert not re.search(r"\b(your?|check|teach)\b|[`_]", methods, re.IGNORECASE)
    assert "colon" in page.inner_text("#settings")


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
