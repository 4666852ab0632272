"""The page, in real Chromium."""

import shutil

import numpy as np
import pytest

import boxing as bx
from boxing.wording import printable
from tests.reports.models import HOSTILE, LAYER_CODE, LAYER_LINE, hostile, mlp, stencil, sums

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a plan's page offline. Any error, or any request for another file, fails the test."""
    page, faults = browser.new_page(viewport={"width": 1300, "height": 1400}, offline=True), []
    path = tmp_path / "plan.html"
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def show(plan):
        if isinstance(plan, str):
            path.write_text(plan, "utf-8")
        else:
            plan.to_html(path)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert faults == []


def test_totals_are_shown_before_and_after_and_a_bucket_lists_its_tensors(show):
    page = show(bx.compile(sums("abcd", ranks=4)))
    assert page.locator(".card").first.inner_text().split() == ["Collectives", "1", "4", "unoptimised"]
    assert "4 tensors, 24.0 KiB" in page.locator(".step.collective").text_content()
    page.locator("#details tr.pick", has_text="c").last.click()
    assert "output c needs (B)" in page.inner_text("#why")
    # Each pair of ranks exchanges two quarters of 4 KiB.
    page.locator("#traffic canvas").hover(position={"x": 100, "y": 40})
    assert page.inner_text("#tip") == "0 → 1: 2.0 KiB"


def test_clicking_a_collective_in_the_table_graph_or_timeline_shows_its_cause_and_source(show):
    page = show(bx.compile(mlp(2), topology=bx.Topology(latency=1)))
    page.locator("#collectives tr.pick").nth(1).click()
    details = page.inner_text("#details")
    assert details.startswith("#2 all_reduce over tp")
    assert all(fact in details for fact in ("inferred", "contracts a split dim", LAYER_LINE, LAYER_CODE, "needs the"))
    assert page.locator("#details .shard").all_inner_texts() == ["0, 1", "2, 3"] * 2
    # Two latencies of a second fill the timeline, half each.
    page.click("#timeline", position={"x": 200, "y": 45})
    assert page.inner_text("#details h2") == "#1 all_reduce over tp"
    page.locator(".step.compute", has_text="matmul").first.click()
    assert page.inner_text("#details h2") == "matmul"
    page.locator(".step.collective", has_text="#1").click()
    assert page.inner_text("#details h2") == "#1 all_reduce over tp"


def test_the_busiest_pair_of_ranks_is_drawn_in_full_colour(show):
    # 0.2 + 0.8 * 3 / 3 rounds to more than 1.
    mesh, g = bx.Mesh(x=2), bx.Graph()
    g.output("y", g.input("x", (4,), "int8", mesh.layout(bx.S(0, [3, 1]))), mesh.layout())
    page = show(bx.compile(g))
    opacities = """(canvas) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, 200, 200);
        return [[180, 70], [70, 180]].map(([x, y]) => data[4 * (200 * y + x) + 3]);
    }"""
    busy, quiet = page.locator("#traffic canvas").evaluate(opacities)
    assert busy == 255 and quiet == pytest.approx(255 * (0.2 + 0.8 / 3), abs=1)


def test_a_halo_exchange_shows_whole_shards_before_and_after(show):
    page = show(bx.compile(stencil(2**15)))
    assert page.locator("#details figcaption").all_inner_texts() == ["before (S0)", "after (S0[129,129])"]


def test_a_gathered_weight_stands_beside_the_layer_that_reads_it(show):
    mesh, g = bx.Mesh(x=2), bx.Graph()
    x = g.input("x", (4096, 8), "float32", mesh.layout(bx.S(0)))
    for layer in range(3):
        x = np.tanh(x @ g.input(f"w{layer}", (8, 8), "float32", mesh.layout(bx.S(0))).to(mesh.layout()))
    g.output("y", x)
    steps = show(bx.compile(g, disable="fuse")).evaluate("plan.steps.map((step) => [step.op, step.place[0]])")
    assert [at + 1 for op, at in steps if op == "all_gather"] == [at for op, at in steps if op == "matmul"]


def test_dragging_zooms_the_timeline_in(show):
    page = show(bx.compile(mlp(2), topology=bx.Topology(latency=1)))
    page.drag_and_drop(
        "#timeline", "#timeline", source_position={"x": 600, "y": 45}, target_position={"x": 700, "y": 45}
    )
    page.click("#timeline", position={"x": 200, "y": 45})
    assert page.inner_text("#details h2").startswith("#2")
    page.click("#whole-run")
    page.click("#timeline", position={"x": 200, "y": 45})
    assert page.inner_text("#details h2").startswith("#1")


def test_hostile_names_and_lines_stay_text(show):
    page = show(bx.compile(hostile()))
    assert printable(HOSTILE) in page.inner_text("h1")
    assert "# </pre><script>window.broken = 1</script>" in page.inner_text("#details")
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2
    assert page.evaluate("window.broken") is None


def test_a_notebook_shows_the_page_inline(show):
    page = show(f"<!doctype html><h1>Notebook</h1>{bx.compile(hostile())._repr_html_()}")
    assert page.frame_locator("iframe").locator("#details h2").inner_text().startswith("#1 all_gather")
    assert page.locator("h1").all_inner_texts() == ["Notebook"] and page.locator("img").count() == 0


def test_a_plan_with_nothing_to_send_says_so(show):
    page = show(bx.compile(sums("a", ranks=1)))
    assert page.inner_text("#collectives") == "This plan needs no communication."
    assert "NaN" not in page.inner_text("body")


def test_page_stays_small_and_searchable_at_5000_ops_and_4096_ranks(show, tmp_path):
    page = show(bx.compile(mlp(1000, dp=512, tp=8), optimize=False))
    assert (tmp_path / "plan.html").stat().st_size < 3e6
    assert page.evaluate("plan.steps.length") > 5000 and page.locator("*").count() < 3000
    page.fill("#find-tensor", "down999")
    page.locator("#tensors").get_by_text("down999", exact=True).click()
    assert page.locator("#details .shard").all_inner_texts()[-1] == "7, 15, ..., 4095"
    assert "down999" in page.locator(".step.chosen").text_content()
    assert "Each stands for 64 ranks" in page.inner_text("#traffic")


def test_a_page_that_cannot_be_written_names_the_path(tmp_path):
    with pytest.raises(OSError, match=r"can't write .*missing") as raised:
        bx.compile(sums("a")).to_html(tmp_path / "missing" / "plan.html")
    assert isinstance(raised.value, bx.BoxingError)


def test_each_stage_of_a_pipeline_has_a_row_in_the_timeline(show):
    g, layouts = bx.Graph(), [bx.Mesh(x=1, ranks=[rank]).layout() for rank in range(2)]
    first, second = (g.input(f"w{k}", (2048, 2048), "float32", layout) for k, layout in enumerate(layouts))
    for number in range(2):
        h = g.input(f"x{number}", (2048, 2048), "float32", layouts[0]) @ first
        g.output(f"y{number}", h.to(layouts[1]) @ second)
    page = show(bx.compile(g))
    assert page.evaluate("plan.stages") == ["rank 0", "rank 1"]
    # Of three slots, the first stage works in the first two and the second in the last two.
    for x, y, works in (200, 15, True), (200, 45, False), (1100, 15, False), (1100, 45, True):
        page.hover("#timeline", position={"x": x * page.locator("#timeline").bounding_box()["width"] / 1200, "y": y})
        assert ("matmul" in page.inner_text("#tip")) == works
