import html
import json
import re
import shutil
import subprocess

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from qablate.analysis import formatting
from qablate.analysis.data.study import load
from qablate.analysis.reporting import markup
from qablate.analysis.reporting.report import write_index, write_report
from qablate.errors import InputError
from tests.analysis.studies import SPECIAL_NAMES, write_trained_study

SCRIPT = "</title><script>document.title = 'ran'</script>"

# The report allows no script, so a page around it does the measuring.
FRAME = """<iframe src="PAGE" style="width: WIDTHpx; border: 0" onload="
const page = this.contentDocument;
document.querySelector('pre').textContent = JSON.stringify({
  title: page.title, text: page.body.innerText, width: page.documentElement.scrollWidth,
  images: [...page.images].map(image => image.naturalWidth),
  links: [...page.links].map(link => link.href), scripts: page.scripts.length})"
></iframe><pre></pre>"""


@pytest.fixture(scope="module")
def entry(tmp_path_factory):
    folder = write_trained_study(
        tmp_path_factory.mktemp("reports") / "a #1 study",
        points=4,
        diverged=[(0, 2)],
        name=SCRIPT,
        question="Is a < b & c?",
        envs=["E", "../F"],
        arms={name: {"gamma": 0.9 + place / 100} for place, name in enumerate(SPECIAL_NAMES)},
        claims=[{"text": SCRIPT, "expect": f"`{SPECIAL_NAMES[6]}` > `=x`", "env": "E"}],
    )
    (folder / "provenance.json").write_text(json.dumps({"hardware": {"cpu": "x" * 200}}))
    entry = write_report(load(folder))
    write_index([entry], folder.parent / "index.html")
    return entry


def browse(page, width, scratch):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium or Chrome")
    frame = scratch / "frame.html"
    frame.write_text(FRAME.replace("PAGE", page.as_uri()).replace("WIDTH", str(width)))
    options = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [browser, *options, *offline, f"--user-data-dir={scratch}/profile", frame.as_uri()]
    dom = subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()
    return json.loads(html.unescape(re.search(r"<pre>(.+)</pre>", dom)[1]))


@pytest.mark.parametrize("width", [360, 1200])
def test_the_page_stands_alone_fits_the_screen_and_keeps_names_as_text(entry, tmp_path, width):
    shutil.copy(entry.page, tmp_path / "alone.html")
    seen = browse(tmp_path / "alone.html", width, tmp_path)
    assert (seen["title"], seen["scripts"]) == (SCRIPT, 0)
    assert seen["width"] <= width
    assert len(seen["images"]) == len(list(entry.page.parent.glob("figures/*.png"))) == 6
    assert min(seen["images"]) > 600
    assert all(name in seen["text"] for name in [*SPECIAL_NAMES, "Is a < b & c?"])


def test_the_index_links_to_each_report(entry, tmp_path):
    seen = browse(entry.page.parent.parent / "index.html", 360, tmp_path)
    assert seen["links"] == [entry.page.as_uri()]
    assert seen["width"] <= 360


@pytest.mark.parametrize(
    "words",
    [
        "2 of 200 runs diverged",
        "gamma: 0.92",
        "hardware.cpu",
        "qablate run study.yaml",
        "26% of runs",
        "Interquartile mean",
    ],
)
def test_the_page_tells_a_reviewer_what_they_need(entry, words):
    assert words in entry.page.read_text("utf-8")


def test_someone_elses_index_is_not_overwritten(entry, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match="left alone"):
        write_index([entry], tmp_path / "index.html")
    assert (tmp_path / "index.html").read_text() == "mine"


def test_markdown_tables_keep_names_as_text():
    names = [*SPECIAL_NAMES, "[a](b)", "a\\|b", "`c`", "~~d~~", "&amp;", "e_f", "![g](h)"]
    table = markup.Table("", "", "", ["Arm"], [[name] for name in names], 1)
    page = (
        MarkdownIt().enable(["table", "strikethrough"]).render(markup.format_markdown_table(table))
    )
    assert re.findall("<td>(.*)</td>", page) == [html.escape(name, quote=False) for name in names]


def test_latex_tables_compile(entry, tmp_path):
    if (
        not shutil.which("pdflatex")
        or subprocess.run(["kpsewhich", "booktabs.sty"], check=False).returncode
    ):
        pytest.skip("needs pdflatex with booktabs")
    tables = [path.read_text("utf-8") for path in entry.page.parent.glob("tables/*.tex")]
    assert len(tables) == 5
    rows = [[name, "-1"] for name in ["[a]", "*b", "\\undefined", '~^{`"', "c--d"]]
    tables.append(
        markup.latex(
            markup.Table("", "", "\n\\undefined", ["\N{MULTIPLICATION SIGN}", "n"], rows, 1)
        )
    )
    body = "\n".join(tables).replace("双重", "")  # Chinese needs XeLaTeX and a font
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{body}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-1000:]


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.12345, 0.05, 0.19), "0.123 [0.050, 0.190]"),
        ((-1234.5, -1500, -969), "-1,234 [-1,500, -969]"),
        ((-0.0001, -0.5, 0.5), "0.00 [-0.50, 0.50]"),
        ((500, 500, 500), "500"),
        ((2e-9, float("nan"), float("nan")), "2e-09"),
    ],
)
def test_numbers_show_the_digits_that_their_interval_earns(numbers, text):
    assert formatting.format_estimate(*numbers) == text


def lose(table, rows):
    scores = table.filter(["eval_return", "eval_auc", "train_return"]).columns
    table.loc[rows, scores] = None
    return (
        table.assign(status=table["status"].mask(rows, "diverged"))
        if "status" in table
        else table[~rows]
    )


ODD = {
    "one seed": lambda table: table[table["seed"] == 0],
    "no spread": lambda table: table.assign(eval_return=500, train_return=500),
    "one pair so far": lambda table: table[(table["env"] == "E") & (table["arm"] == "f=1")],
    "an arm diverged at once": lambda table: lose(table, table["arm"] == "f=1"),
    "all diverged at once": lambda table: lose(table, table["seed"] >= 0),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("change", ODD.values(), ids=ODD)
def test_a_degenerate_study_is_reported_with_no_nan_and_no_support(tmp_path, change):
    metrics = ["eval_return", "steps_to(eval_return >= 600)", "mean(eval_return, step <= 500)"]
    claims = [{"expect": "effect(f) < 0", "metric": metric} for metric in metrics]
    write_trained_study(
        tmp_path, points=2, seeds=5, envs=["E", "F"], factors={"f": [1, 2]}, claims=claims
    )
    for path in tmp_path.glob("*.csv"):
        change(pd.read_csv(path)).to_csv(path, index=False)
    entry = write_report(load(tmp_path))
    assert "supported" not in [verdict.verdict for verdict in entry.verdicts]
    text = re.sub(r'src="[^"]*"', "", entry.page.read_text("utf-8"))
    assert not re.search(r"\b(nan|inf)\b", text, re.IGNORECASE)
