"""The page, in real Chromium."""

import json
import re

import numpy as np
import pytest

import boxing as bx
from boxing.reports import page_data
from boxing.wording import printable, size
from tests.reports import models
from tests.reports.models import HOSTILE, LAYER_CODE, LAYER_LINE, hostile, mlp, stencil, sums


@pytest.fixture
def show(browser, tmp_path):
    """Opens a plan's page offline. Any error, or any request for another file, fails the test."""
    page, faults = browser.new_page(viewport={"width": 1300, "height": 1400}, offline=True), []
    path = tmp_path / "plan.html"
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def show(plan, width=1300):
        page.set_viewport_size({"width": width, "height": 1400 if width == 1300 else 800})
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
    page.locator("#details tr.pick", has_text=re.compile(r"^c")).last.click()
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


def rows(page, pane):
    return [" ".join(text.split()) for text in page.locator(f"#{pane} tbody tr").all_inner_texts()]


@pytest.fixture(scope="module")
def training():
    return bx.compile(models.trained(12, dp=2), bucket_bytes=100_000)


def test_lines_lead_sort_and_take_their_share_of_a_bucket(show):
    page, small, large = show(bx.compile(models.bucket())), models.SMALL_LINE, models.LARGE_LINE
    assert [row.split()[:4] for row in rows(page, "lines")] == [
        [small, "28.0", "KiB", "78%"],
        [large, "8.0", "KiB", "22%"],
    ]
    assert f"{small} 78% {large} 22% 36.0 KiB" in rows(page, "collectives")[0]
    page.locator("#lines th", has_text="received").get_by_role("button").click()
    page.locator("#lines tr.pick").first.click()
    assert "22% 8.0 KiB" in rows(page, "collectives")[0] and "output large" in page.inner_text("#why")


def test_a_folded_row_is_named_for_most_of_its_bytes_opens_its_largest_and_unfolds(show):
    mesh, g = bx.Mesh(x=2), bx.Graph()
    for name, length in [("embed", 8), *((f"w{at}", 1024 + 2 * (at == 4)) for at in range(7))]:
        g.output(f"y{name}", np.sort(g.input(name, (length,), "longdouble", mesh.layout(bx.S(0))).to(mesh.layout())))
    page = show(bx.compile(g, disable="fuse"))
    (row,) = rows(page, "collectives")
    assert re.search("8 . over x", row) and "w* and 1 other" in row
    page.click("#collectives tr.pick")
    assert page.inner_text("#details h2") == "#6 all_gather over x"
    unfolded = rows(page, "collectives")
    assert len(unfolded) == 9 and sum("embed" in row for row in unfolded) == 1
    page.keyboard.press("ArrowLeft")
    assert rows(page, "collectives") == [row]


def test_the_memory_peak_is_marked_and_all_of_it_is_listed(show, training):
    page, memory = show(training), json.loads(training.to_json())["memory"]
    kinds = {row.split()[0]: " ".join(row.split()[1:3]) for row in rows(page, "peak-kinds")}
    assert kinds == {kind: size(held) for kind, held in memory["by_kind"].items()}
    assert len(rows(page, "peak-lines")) == len(memory["by_line"])
    gaps = size(training.peak_bytes - memory["bytes_in_use"])
    assert f"allocates {size(training.peak_bytes)}, as {gaps} lies in gaps" in page.inner_text("#peak-step")
    page.click("#to-peak")
    assert memory["source"].rpartition("/")[2] in page.inner_text("#details")
    page.locator("#peak-kinds tr", has_text="state").click()
    assert len(rows(page, "tensors")) == 2 * 3 * 12 + 1 and all("optim." in row for row in rows(page, "tensors"))


def test_a_halo_shows_the_shards_of_its_own_tensor(show):
    g = bx.Graph()
    for name, length in ("u", 256), ("v", 512):
        u = g.variable(name, (length, 2**14), "float32", bx.Mesh(x=2).layout(bx.S(0)))
        g.assign(u, u.at[1:-1].set((u[:-2] + u[2:]) / 2))
    page = show(bx.compile(g))
    for name, length in ("u", 256), ("v", 512):
        page.fill("#find-tensor", f"halo of {length},")
        page.locator("#tensors tr.pick").first.click()
        details = page.inner_text("#details")
        assert f"{name} float32[{length}, 16384]" in details and f"{length // 2}:{length}" in details
        assert "BUCKET OF 2" in details and "what arrives" in details


def test_traffic_that_is_left_out_says_so(show, monkeypatch):
    monkeypatch.setattr(page_data, "MOST_CELLS", 2 * 4)
    mesh, g = bx.Mesh(x=2), bx.Graph()
    for at in range(3):
        g.output(f"y{at}", g.input(f"x{at}", (at + 3,), "int8", mesh.layout(bx.S(0, [1, at + 2]))), mesh.layout())
    page = show(bx.compile(g, disable="fuse"))
    assert page.locator("#details canvas").count() == 1
    page.locator("#collectives tr.pick").first.click()
    assert "Not drawn" in page.inner_text("#details")


BROKEN = """(root) => {
    const [walker, broken] = [document.createTreeWalker(root, NodeFilter.SHOW_TEXT), []];
    for (let node; (node = walker.nextNode()); ) {
        if (node.parentElement.closest("pre, script")) continue;
        for (const { 0: text, index } of node.data.matchAll(/\\d+(-\\d+)?/g)) {
            const range = new Range();
            range.setStart(node, index);
            range.setEnd(node, index + text.length);
            if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1) broken.push(text);
        }
    }
    return broken;
}"""
HIDDEN = """(cells) => cells.filter((cell) => {
    const pane = cell.closest(".scrolls").getBoundingClientRect();
    return cell.scrollWidth > cell.clientWidth || cell.getBoundingClientRect().right > pane.right;
}).length"""


@pytest.mark.parametrize("width", [1280, 1024])
def test_source_lines_and_numbers_are_whole_at_a_laptops_width(show, training, width):
    page = show(training, width)
    cells = page.locator("td.line div")
    assert cells.count() > 100 and cells.evaluate_all(HIDDEN) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    mesh, g = bx.Mesh(a=8, b=512), bx.Graph()
    g.output("y", g.input("x", (8, 10**7), "int8", mesh.layout(bx.S(1), bx.P())), mesh.layout(a=bx.S(1)))
    assert show(bx.compile(g), width).locator("body").evaluate(BROKEN) == []


def test_everything_is_a_few_keys_away_and_keeps_the_focus(show, training):
    page, stops = show(training, 1280), []
    keys = page.keyboard

    def focus():
        return page.evaluate("document.activeElement.closest('[id]')?.id")

    while stops[-1:] != ["details"]:
        keys.press("Tab")
        stops.append(focus())
        assert len(stops) < 30
    assert {"timeline", "lines", "collectives", "graph", "traffic", "tensors"} <= set(stops)

    page.focus("#collectives tr.pick")
    keys.press("ArrowDown")
    keys.press("Enter")
    assert page.locator("#collectives tr.chosen:focus").count() == 1
    keys.press("d")
    assert focus() == "details"
    keys.press("Escape")
    assert page.locator("#collectives tr.chosen:focus").count() == 1

    page.focus("#timeline")
    for key, title in ("Home", "#1 "), ("ArrowRight", "#2 "), ("ArrowUp", r"[^#]"):
        keys.press(key)
        assert re.match(title, page.inner_text("#details h2"))
    page.focus("#graph")
    step = page.evaluate("choice.step")
    keys.press("ArrowLeft")
    assert page.evaluate(f"plan.steps[{step}].args.some((arg) => plan.tensors[arg].step === choice.step)")

    page = show(bx.compile(sums("abcd", ranks=4)))
    page.focus("#details tr.pick")
    for key in "ArrowDown", "Enter", "ArrowDown", "Enter":
        keys.press(key)
    assert "output c needs" in page.inner_text("#why") and page.locator("#details tr.chosen:focus").count() == 1
    page.focus("#traffic canvas")
    keys.press("ArrowDown")
    assert "1 → 1: 0 B" in page.inner_text("#traffic")


def test_a_layer_is_found_on_the_timeline_and_a_zoom_can_be_taken_back(show):
    page = show(bx.compile(mlp(12), topology=bx.Topology(latency=1)))

    def at_the_left():
        page.hover("#timeline", position={"x": 160, "y": 45})
        return page.inner_text("#tip").split()[0]

    for layer, number in ("down1", "#2"), ("down10", "#11"):
        page.fill("#find-step", layer)
        page.keyboard.press("Enter")
        assert page.inner_text("#details h2").startswith(f"{number} ") and "place 1 of 1" in page.inner_text(
            "#found-steps"
        )
    page.click("#zoom-back")
    page.click("#timeline", position={"x": 500, "y": 45})
    assert page.inner_text("#details h2").startswith("#2 ")
    page.keyboard.press("Backspace")
    assert at_the_left() == "#1" and page.is_disabled("#zoom-back")


def test_a_drag_draws_nothing_until_it_ends(show, training):
    page = show(training)
    page.evaluate("() => { const old = contextOf; window.drawn = 0; contextOf = (...all) => (drawn++, old(...all)); }")
    page.hover("#timeline", position={"x": 300, "y": 15})
    page.mouse.down()
    page.mouse.move(700, page.locator("#timeline").bounding_box()["y"] + 15, steps=10)
    assert page.evaluate("drawn") == 0 and page.is_visible("#dragged")
    page.mouse.up()
    assert page.evaluate("drawn") == 1


def test_the_filter_finds_a_collective_by_its_number_and_by_any_of_its_lines(show):
    page = show(bx.compile(mlp(12)))
    page.fill("#find-collective", "#1")
    assert [row.split()[:2] for row in rows(page, "collectives")] == [["all_reduce", "#1"]]
    mesh, g = bx.Mesh(x=2), bx.Graph()
    x = g.input("x", (8, 8), "float32", mesh.layout(bx.S(0))).sum(0)
    g.output("y", np.tanh(x))
    plan = bx.compile(g)
    page = show(plan)
    page.fill("#find-collective", plan.collectives[0].sources[1].rpartition("/")[2])
    assert len(rows(page, "collectives")) == 1


def test_a_folded_row_gives_the_reason_of_every_layer(show):
    page = show(models.gathered_pairs())
    (row,) = rows(page, "collectives")
    assert "sort replicates k* as (B)" in row and size(12 * 4096 * 3) in row
    page.click("#collectives tr.pick")
    assert "sort replicates k5 as (B)" in rows(page, "collectives")[-1]


@pytest.mark.parametrize("width", [1280, 1024])
def test_the_panels_arrows_stay_in_place_under_titles_of_any_length(show, width):
    places = set()
    for axis in "x", "model", "a_long_name_for_an_axis":
        mesh, g = bx.Mesh(**{axis: 4}), bx.Graph()
        g.output("y", g.input("x", (8,), "float32", mesh.layout(bx.P())), mesh.layout())
        buttons = show(bx.compile(g), width).locator("#details .heading button").all()
        places.add(tuple((box["x"], box["y"]) for box in (button.bounding_box() for button in buttons)))
    assert len(places) == 1
