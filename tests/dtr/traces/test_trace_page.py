"""The page of a trace, in a real browser that has neither a network nor WebGL."""

import shutil

import pytest
import torch
from playwright.sync_api import expect, sync_playwright
from support import assert_matches_stock
from torch.dtr._traces.page import view
from traces import HEADER, MIB, SMALL, encode, event, long_trace, site, tensor

FLAGS = [
    "--disable-3d-apis",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]
PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        pytest.skip(f"needs a browser, and none of {', '.join(names)} is on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    """`show(data)` opens the page of a trace. It must ask for nothing and report no error."""
    # Without the page's own policy, a request or an injected script would go ahead and be seen.
    context = browser.new_context(
        offline=True, bypass_csp=True, viewport={"width": 1400, "height": 1000}
    )
    context.set_default_timeout(PATIENCE_MS)
    output, requests, errors = tmp_path / "page.html", [], []
    context.on("request", lambda request: requests.append(request.url))
    context.on("weberror", lambda found: errors.append(found.error))
    context.on("console", lambda message: message.type == "error" and errors.append(message.text))

    def show(data, name="trace.jsonl"):
        (tmp_path / name).write_bytes(data)
        view(tmp_path / name, output)
        page = context.new_page()
        page.goto(output.as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield show
    context.close()
    assert (requests, errors) == ([output.as_uri()], [])


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def drawn(page, name):
    """The points of the chart's first series of this name."""
    series = page.evaluate("name => chart.data.find(series => series.name === name)", name)
    return list(zip(series["x"], series["y"], strict=True))


def place(page, share):
    """The point on the screen at this share of the time in view."""
    box = page.locator(".nsewdrag").first.bounding_box()
    return box["x"] + share * box["width"], box["y"] + box["height"] / 2


def point_at(page, share, heading):
    page.mouse.move(*place(page, share))
    expect(page.locator("#moment")).to_contain_text(heading)


def zoom(page, start, end):
    page.mouse.move(*place(page, start))
    page.mouse.down()
    page.mouse.move(*place(page, end), steps=3)
    page.mouse.up()


def test_the_figures_the_chart_and_the_table(show):
    page = show(encode(SMALL))
    expect(page.locator("#cut-off")).to_be_hidden()
    assert texts(page, "#summary > div") == [
        "Peak memory 7 MiB 88% of 8 MiB",
        "Evictions 2 4 MiB in all",
        "Replays 1 250 ms, 3% of 10 s",
        "Tensors made 3 7 MiB; 1 MiB not evictable",
    ]
    assert drawn(page, "Memory") == list(enumerate([0, 4, 6, 2, 3, 1, 5, 7, 5, 5, 5]))
    assert drawn(page, "Budget")[:3] == [(0, 8), (9, 8), (None, None)]
    assert [(round(x), y) for x, y in drawn(page, "Evicted")] == [(3, 4), (8, 0)]
    assert [(round(x), y) for x, y in drawn(page, "Replayed")] == [(6, 250)]
    assert texts(page, "#lines tr") == [
        "y = self.fc(x) train.py:11 in forward 1 4 MiB 4 MiB – 1 1 250 ms",
        "größe = y.relu() train.py:12 in forward 2 3 MiB 1 MiB 1 MiB – – –",
        "Made before the recording – – – – 1 – –",
    ]

    page.get_by_role("button", name="Not evictable").click()
    assert texts(page, "#lines code")[0] == "größe = y.relu()"
    page.locator("#lines tr").first.click()
    held = drawn(page, "Held by the chosen line")
    assert held == list(enumerate([0, 0, 2, 2, 3, 1, 1, 1, 1, 1, 1]))


def test_pointing_shows_the_source_line_and_a_click_holds_it(show):
    page = show(encode(SMALL))
    point_at(page, 0.3, "2 MiB")
    assert texts(page, "#events li") == [
        "Evicted 4 MiB · aten::mm y = self.fc(x) train.py:11 in forward"
    ]
    point_at(page, 0.4, "3 MiB")
    page.mouse.click(*place(page, 0.4))
    page.evaluate("chart.on('plotly_hover', ({points}) => window.hovered = points[0].x), null")
    page.mouse.move(*place(page, 0.6))
    page.wait_for_function("window.hovered > 5")
    assert texts(page, "#events li") == [
        "Made 1 MiB · aten::threshold_backward · backward größe = y.relu() "
        "train.py:12 in forward Not evictable: it is pinned"
    ]


def test_a_long_trace_makes_a_bounded_drawing_that_keeps_its_peak(show):
    page = show(encode(long_trace(100_000)))
    assert not page.evaluate("!!document.createElement('canvas').getContext('webgl')")
    assert page.locator("body *").count() < 5000
    memory = drawn(page, "Memory")
    assert len(memory) < 1500
    assert max(memory, key=lambda point: point[1]) == (33.333, 96)
    expect(page.locator("#summary .over")).to_contain_text("96 MiB")

    page.get_by_role("button", name="Show all 200 lines").click()
    expect(page.locator("#lines tr")).to_have_count(200)

    page.locator("#chart").scroll_into_view_if_needed()
    zoom(page, 0.5, 0.6)
    expect(page.locator("#summary .figure").first).to_have_text("64 MiB")
    zoomed = drawn(page, "Memory")
    assert len(zoomed) > 600 and all(49 < time < 61 for time, _ in zoomed)
    page.mouse.dblclick(*place(page, 0.5))
    expect(page.locator("#summary .figure").first).to_have_text("96 MiB")
    assert drawn(page, "Memory") == memory


def test_names_are_text(show):
    name = (
        "<!--<script></script><script>hit=1</script><img src=x onerror='hit=1'>"
        '<a href="x">a</a><b>b</b> %{x} $data ${style} $$\\alpha$$ &lt; \\u003c "'
    )
    page = show(
        encode(
            [
                HEADER | {"torch": name},
                site(1, name, file=name.replace("/", ""), function=name),
                tensor(1, MIB, 1, MIB, 1, op=name, kept=name, device=name),
                event("replay", 2, 0, op=name, ids=[1], seconds=1, device=name),
                event("memory", 3, 0, device="__proto__"),
            ]
        ),
        name="<img src=x onerror=hit=1>",
    )
    page.locator("#lines tr").click()
    assert texts(page, "#name") == ["<img src=x onerror=hit=1>"]
    assert texts(page, "#origin") == [f"DTR trace of torch {name}"]
    assert page.locator("#device option").evaluate_all("all => all.map(o => o.value)")[0] == name
    assert texts(page, "#lines td")[0] == f"{name} {name.replace('/', '')}:11 in {name}"
    assert texts(page, "#events li")[0].count(name) == 4
    point_at(page, 2 / 3, "0 B")
    assert texts(page, "#events li")[0].startswith(f"Replayed 1 MiB · {name} · 1 s")
    assert page.locator("img, a[href]").count() == 0
    assert page.evaluate("window.hit") is None


def test_a_cut_off_trace_shows_what_it_has_and_says_so(show, caplog):
    page = show(encode(SMALL[:8])[:-20])
    assert "is cut off" in caplog.text
    expect(page.locator("#cut-off")).to_be_visible()
    assert "first 3 s" in texts(page, "#cut-off")[0]
    assert texts(page, "#summary .figure") == ["6 MiB", "1", "0", "2"]


def test_a_trace_without_events_says_so(show):
    page = show(encode([HEADER, SMALL[-1]]))
    expect(page.locator("#empty")).to_be_visible()


def test_each_device_has_its_own_figures(show):
    on_gpu = [record | {"device": "cuda:0"} for record in SMALL[3:-1]]
    page = show(encode([*SMALL[:3], tensor(0, 1024, 99, 1024, None), *on_gpu, SMALL[-1]]))
    assert texts(page, "#summary .figure") == ["7 MiB", "2", "1", "3"]
    page.select_option("#device", "cpu")
    assert texts(page, "#summary > div")[0] == "Peak memory 1 KiB no budget"
    assert texts(page, "#lines tr") == ["No source line 1 1 KiB 1 KiB – – – –"]


def test_a_recorded_step_agrees_with_its_statistics(show, tmp_path):
    def step():
        y = x = torch.randn(2**16, requires_grad=True)
        for _ in range(20):
            y = (y.sin() + 1).relu_()
        return torch.autograd.grad(y.sum(), x)

    with torch.dtr.record(tmp_path / "step"):
        assert_matches_stock(step, torch.dtr.budget(3 * MIB))
    stats, page = torch.dtr.stats(), show((tmp_path / "step").read_bytes())
    assert texts(page, "#summary .figure")[1:3] == [
        f"{stats.evictions:,}",
        f"{stats.rematerializations:,}",
    ]
    assert max(used for _, used in drawn(page, "Memory")) == stats.peak_bytes / MIB
    assert texts(page, "#lines code")[0] == "y = (y.sin() + 1).relu_()"
    page.locator("#lines tr").first.click()
    held = [size for _, size in drawn(page, "Held by the chosen line")]
    assert min(held) == 0 and 2 <= max(held) <= 3
