import pytest

from qablate.analysis.plotting import figures
from qablate.errors import InputError
from tests.analysis.studies import write_curve_study, write_scored_study
from tests.cli.test_analysis_commands import invoke_cli

CURVES = {"double=true": [[0, 2], [2, 4]], "B": [[5, 5], [7, 7]]}


@pytest.fixture
def saved_specs(monkeypatch):
    specs = []
    monkeypatch.setattr(figures, "save_figure", lambda spec, _: specs.append(spec) or [])
    return specs


def test_plot_options_reach_the_figure(tmp_path, saved_specs):
    write_curve_study(tmp_path, CURVES)
    arms = ["--name", "double=true=n=2", "--color", "double=true=red", "--order", "B"]
    axes = ["--title", "T", "--label", "step=Frames", "--ylim", "-1", "auto"]
    invoke_cli("plot", tmp_path, *arms, *axes, "--legend-location", "lower right")
    (spec,) = saved_specs
    (ax,) = spec.figure.axes
    assert (ax.get_title(), ax.get_xlabel(), ax.get_ylim()[0]) == ("T", "Frames", -1)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["B", "n=2"]
    assert ax.lines[1].get_color() == "red"
    with pytest.raises(InputError, match="--color must have the form KEY=VALUE"):
        invoke_cli("plot", tmp_path, "--color", "red")


@pytest.mark.parametrize(("flags", "line_counts"), [([], [2, 2]), (["--combine"], [4])])
def test_plot_combines_directories_only_on_request(tmp_path, saved_specs, flags, line_counts):
    directories = [write_curve_study(tmp_path / name, CURVES) for name in "ab"]
    invoke_cli("plot", *directories, "--kind", "curve", *flags)
    assert [len(spec.figure.axes[0].lines) for spec in saved_specs] == line_counts


def test_table_prints_markdown_and_writes_latex(tmp_path):
    write_scored_study(tmp_path, {"A": [1, 2, 3], "B": [5, 7, 9]})
    assert "| B | 7.0 ± 2.0 |" in invoke_cli("table", tmp_path, "--spread", "sd").output
    invoke_cli("table", tmp_path, "--reference", "A", "--out", tmp_path / "paper/table.tex")
    assert r"B & $+$5.0 $\pm$ 2.5" in (tmp_path / "paper/table.tex").read_text()
