import pytest
from support.browser import chromium

from spmdcache.cli import main
from spmdcache.report.dump import Variant, report_mismatch

pytestmark = pytest.mark.needs("chromium")

MARKUP = "</script></span><script>document.title = 'ran'</script><img src=x.png>&amp;"


def kernel(name="s", constant="1.5", comment=""):
    filler = "".join(f"  A[{n}] = {n};\n" for n in range(1, 100))
    body = f"  double {name} = x * x; /* {comment} */\n{filler}  A[0] = {name} - {constant};\n"
    return f"void f(double *A, double x)\n{{\n{body}}}\n"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def page_of(folder, a, b):
    (folder / "a.c").write_text(a)
    (folder / "b.c").write_text(b)
    main(["diff", str(folder / "a.c"), str(folder / "b.c"), "--html", str(folder / "page.html")])
    return folder / "page.html"


def each(tab, selector, expression="e.textContent"):
    return tab.evaluate(f"[...document.querySelectorAll('{selector}')].map(e => {expression})")


def test_changed_tokens_are_marked_side_by_side(tab, tmp_path):
    tab.open(page_of(tmp_path, kernel(), kernel(constant="2.5")))
    assert each(tab, ".kind") == ["different"]
    assert each(tab, ".first mark") == ["1.5", "2.5"]
    left, right = each(tab, "mark", "e.getBoundingClientRect().toJSON()")
    assert left["top"] == right["top"]
    assert left["right"] < 640 < right["left"]


def test_unchanged_lines_unfold_on_a_click(tab, tmp_path):
    tab.open(page_of(tmp_path, kernel("s"), kernel("t")))
    assert each(tab, ".renamed mark") == ["s", "t", "s", "t"]
    assert "A[50] = 50;" not in tab.evaluate("document.body.innerText")
    tab.evaluate("document.querySelector('summary.gap').click()")
    assert "A[50] = 50;" in tab.evaluate("document.body.innerText")


def test_markup_stays_text_and_nothing_is_loaded(tab, tmp_path):
    sources = [kernel(comment=MARKUP), kernel(constant="2.5")]
    variants = [Variant([n], code, code, {MARKUP: MARKUP * n}) for n, code in enumerate(sources)]
    facts = dict.fromkeys(["function", "arguments", "site", "communicator", "note"], MARKUP)
    for _ in range(2):
        report_mismatch(
            key="0" * 32, size=2, variants=variants, dump_dir=tmp_path / "<img>", **facts
        )
    page = tmp_path / "page.html"
    main(["diff", str(tmp_path / "<img>"), "--html", str(page)])
    tab.open(page)
    assert tab.requests() == [page.as_uri()]
    assert each(tab, "script, img") == []
    assert tab.evaluate("document.title") == "spmdcache diff: 2 mismatches"
    assert f"/* {MARKUP} */" in tab.evaluate("document.body.innerText")


def test_a_huge_line_fits_a_narrow_window_and_shows_its_change(tab, tmp_path):
    table = "0.125," * 100_000
    tab.open(page_of(tmp_path, f"{table}7,{table}", f"{table}8,{table}"), width=480)
    assert each(tab, "mark") == ["7", "8"]
    assert tab.evaluate("document.documentElement.scrollWidth") <= 480
