import pytest

from qablate.analysis.plotting.layout import Legend, Panel, create_panels, finish_figure, wrap_label
from qablate.analysis.plotting.style import PlotStyle, use_paper_style
from qablate.manifest.figure_options import FigureOptions
from tests.analysis.studies import write_manifest


@pytest.mark.parametrize(
    ("name", "expected_lines"),
    [
        ("batch_size=16,sampling=uniform", ["batch_size=16,", "sampling=uniform"]),
        ("Overestimation to step 1,050,000", ["Overestimation to", "step 1,050,000"]),
        ("Lernrate des Akteurs 0,001", ["Lernrate des Akteurs", "0,001"]),
    ],
)
def test_labels_wrap_at_commas_outside_numbers(name, expected_lines):
    assert wrap_label(name, 20).splitlines() == expected_lines


def test_a_y_label_fits_a_figure_of_three_panels(tmp_path):
    style = PlotStyle(write_manifest(tmp_path, seeds=1, arms={"A": {}}), FigureOptions())
    with use_paper_style():
        axes = create_panels(style, ["A", "B", "C"])
        axes[0].set(title="A", xlabel="Steps", ylabel="Evaluation return (median)")
        figure = finish_figure(style, "curve", "", "", list(map(Panel, axes)), Legend()).figure
        figure.draw_without_rendering()
    assert axes[0].yaxis.label.get_window_extent().y1 <= figure.bbox.y1
