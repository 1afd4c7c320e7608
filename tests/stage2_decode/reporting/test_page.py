import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stage2_decode.reporting.conftest import DATA, MODEL, QUESTION

DECODERS = "apc vcd icd sid pba olm bias vdd debias m3id ritual mismatch my_own"


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        program = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(program).exists():
            pytest.skip("Chromium is not installed")
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, whole):
    page, trouble = browser.new_page(offline=True), []
    address = (whole / "out/index.html").as_uri()
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on("request", lambda request: request.url == address or trouble.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert not trouble


@pytest.mark.parametrize(
    ("decoder", "strategy", "keys", "flags"),
    [
        ("vcd", "greedy", {"alpha": "End", "beta": "ArrowRight"}, "--alpha 3 --beta 0.2"),
        ("my_own", "sample", {"alpha": "ArrowLeft"}, "--alpha 0.5 --beta 0.1"),
        ("olm", "greedy", {"tau": "PageUp"}, "--tau 0.6"),
    ],
)
def test_a_slider_shows_the_number_that_decode_gives(page, decoder, strategy, keys, flags):
    form = page.locator("form.sliders")
    form.locator("[name=decoder]").select_option(decoder)
    form.locator("[name=strategy]").select_option(strategy)
    before = form.locator("tbody td").all_inner_texts()
    for name, key in keys.items():
        form.locator(f"[name={name}]").press(key)
    name, accuracy, _, *rates = after = form.locator("tbody td").all_inner_texts()
    command = form.locator("code").inner_text()
    assert command.endswith(f"--decoder {decoder} --strategy {strategy} {flags}")
    arguments = [sys.executable, "-m", "stage2_decode", *shlex.split(command)[1:], "--format", "json"]
    (record,) = json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout)
    expected = [f"{100 * record[name]:.1f}" for name in ("accuracy", "f1", "yes_rate", "other_rate")]
    assert (name, [accuracy, *rates]) == (DATA, expected)
    assert after != before


def test_the_verdicts_come_first_and_cover_new_and_users_decoders(page):
    assert page.locator("section").first.get_attribute("id") == "verdicts"
    assert page.locator(".verdict strong").all_inner_texts() == DECODERS.split()


def test_names_and_questions_stay_text(page):
    assert page.locator("#verdicts h3").inner_text().startswith(f"{MODEL}, {DATA}")
    assert page.locator("form.changes td").first.inner_text().startswith(QUESTION)
    assert page.locator("b, img[src=x]").count() == 0


@pytest.mark.parametrize("width", [360, 800, 1400])
def test_every_figure_shows_and_nothing_overflows(page, whole, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == len(list(whole.glob("out/figures/*.pdf")))
    assert min(widths) > 0


def test_no_figure_is_large_enough_to_bloat_a_page_of_eighty(whole):
    images = re.findall(r'<img src="([^"]+)"', (whole / "out/index.html").read_text())
    assert max(map(len, images)) < 100_000


def test_every_link_leads_to_a_file_of_the_report(whole):
    links = re.findall(r'<a href="([^#"]+)"', (whole / "out/index.html").read_text())
    assert len(links) > 30
    assert all((whole / "out" / link).is_file() for link in links)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_with_every_table_and_figure(whole, tmp_path):
    shutil.copytree(whole / "out", tmp_path, dirs_exist_ok=True)
    body = [rf"\input{{tables/{path.name}}}\par" for path in tmp_path.glob("tables/*.tex")]
    body += [rf"\includegraphics{{figures/{path.name}}}\par" for path in tmp_path.glob("figures/*.pdf")]
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([start, *body, r"\end{document}"]))
    arguments = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout
    (examples,) = tmp_path.glob("tables/*changed-examples.tex")
    assert r"=1+1\textless{}/script\textgreater{}" in examples.read_text()
