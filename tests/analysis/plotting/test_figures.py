import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

from qablate.analysis.data.study import load
from qablate.analysis.expressions import Column
from qablate.analysis.inference.factorial import compute_effects
from qablate.analysis.plotting import figures, style
from qablate.analysis.plotting.curve_data import align_curves
from qablate.analysis.plotting.curve_figures import create_curve_figure
from qablate.analysis.plotting.export import FigureSpec, save_figure
from qablate.analysis.plotting.figures import plot
from qablate.analysis.plotting.layout import WIDTHS
from qablate.analysis.plotting.presentation import create_presentation
from qablate.analysis.plotting.score_figures import create_score_figure
from qablate.errors import InputError
from tests.analysis.studies import (
    SPECIAL_NAMES,
    write_curve_study,
    write_scored_study,
    write_trained_study,
)

CURVES = {"A": [[0, 2, 4], [2, 4, 12], [1, 3, 2]], "B": [[5, 5, 5], [7, 7, 7], [6, 6, 6]]}
RETURN = Column("eval_return")


def plot_on_axes(directory, **options):
    ax = Figure().subplots()
    assert plot(directory, ax=ax, **options) == []
    return ax


def test_a_curve_is_the_mean_with_students_interval(tmp_path):
    ax = plot_on_axes(write_curve_study(tmp_path, CURVES))
    assert ax.lines[0].get_xydata().tolist() == [[100, 1], [200, 3], [300, 6]]
    band = ax.collections[0].get_paths()[0].vertices
    ends = sorted(set(band[band[:, 0] == 300, 1]))
    assert ends == pytest.approx(stats.ttest_1samp([4, 12, 2], 0).confidence_interval())
    assert not (tmp_path / "figures").exists()


def test_smoothing_is_a_labeled_trailing_mean(tmp_path):
    ax = plot_on_axes(write_curve_study(tmp_path, CURVES), smooth=2)
    assert ax.lines[0].get_ydata().tolist() == [1, 2, 4.5]
    assert "trailing mean of 2 points" in ax.get_ylabel()


def test_an_arm_keeps_its_color_when_plotted_alone(tmp_path):
    write_curve_study(tmp_path, CURVES)
    (alone,), (first, second) = (
        plot_on_axes(tmp_path, arms=["B"]).lines,
        plot_on_axes(tmp_path).lines,
    )
    assert alone.get_color() == second.get_color() != first.get_color()


def test_runs_of_unequal_length_are_never_extrapolated(tmp_path):
    ax = plot_on_axes(write_curve_study(tmp_path, {"A": [[0, 2], [2, 4, 12]]}))
    assert ax.lines[0].get_xydata().tolist() == [[100, 1], [200, 3]]


def test_a_diverged_run_is_imputed_as_the_lowest_score(tmp_path):
    study = load(write_trained_study(tmp_path, seeds=3, diverged=[(0, 1)]))
    grid, values = align_curves(study, create_presentation(study), "E", "eval_return", "step")[
        "dqn"
    ]
    assert (grid[-1], values[1, -1]) == (1000, study.curves["eval_return"].min())


def test_score_figure_has_a_point_per_run(tmp_path):
    study = load(write_scored_study(tmp_path, {"A": [3, 1, None, 2]}))
    points, crosses, *_ = plot_on_axes(study, kind="scores").lines
    assert (points.get_xdata().tolist(), crosses.get_xdata().tolist()) == ([3, 1, 2], [1])


def test_a_factorial_shows_effects_and_a_sensitivity_curve(tmp_path):
    rates = [0.001, 0.01, 0.1]
    scores = {
        f"on={on},rate={rate}": np.add([-1, 0, 1], gain * index)
        for on, gain in [("false", 1), ("true", 3)]
        for index, rate in enumerate(rates)
    }
    study = load(write_scored_study(tmp_path, scores, factors={"on": [False, True], "rate": rates}))
    estimates = {effect.name: effect.estimate for effect in compute_effects(study, "E", RETURN)}
    names = ["on", "rate: log trend from 0.001 to 0.1", "on \N{MULTIPLICATION SIGN} rate"]
    assert estimates == pytest.approx(dict(zip(names, [2, 4, 4], strict=True)))
    assert len(plot_on_axes(study, kind="effects").get_yticks()) == 3
    ax = plot_on_axes(study, kind="sensitivity")
    assert [bars[0].get_ydata().tolist() for bars in ax.containers] == [[0, 1, 2], [0, 3, 6]]
    assert ax.get_xscale() == "log"


@pytest.mark.parametrize("width", ["single", "double"])
def test_long_and_special_arm_names_fit_without_shrinking_the_axes(tmp_path, width):
    study = load(
        write_trained_study(
            tmp_path, seeds=3, arms={name: {} for name in [*SPECIAL_NAMES, "$\\bad$"]}
        )
    )
    plot_style = style.PlotStyle(study.manifest, study.manifest.document.figures, width)
    with style.use_paper_style():
        for spec in (
            create_curve_figure(study, plot_style, ["eval_return"], "step"),
            create_score_figure(study, plot_style, [RETURN], ["E"]),
        ):
            figure = spec.figure
            figure.canvas.draw()
            assert figure.get_figwidth() == WIDTHS[width]
            assert all(
                figure.bbox_inches.contains(*corner) for corner in figure.get_tightbbox().corners()
            )
            assert min(figure.axes[0].bbox.size) / figure.dpi > 1.4
    assert (
        len({(plot_style.get_color(arm), plot_style.get_marker(arm)) for arm in study.arms}) == 11
    )


def test_cjk_characters_are_found_if_a_font_is_installed():
    if len(style._find_font_families()) == 1:
        pytest.skip("no font with CJK characters is installed")
    assert style.find_missing_glyphs("双重 DQN\U0010fffd") == "\U0010fffd"


def test_files_are_independent_of_row_order_and_rcparams(tmp_path):
    first_directory, second_directory = (
        write_trained_study(tmp_path / name, seeds=3, points=3) for name in ("one", "other")
    )
    pd.read_csv(second_directory / "curves.csv")[::-1].to_csv(
        second_directory / "curves.csv", index=False
    )
    paths = plot(first_directory, "eval_return")
    with mpl.rc_context({"font.size": 30, "axes.facecolor": "red"}):
        second_paths = plot(second_directory, "eval_return")
    names = ["curve-eval_return-by-step", "scores-eval_return"]
    assert [path.name for path in paths] == [
        f"{name}.{suffix}" for name in names for suffix in ("png", "pdf")
    ]
    assert [path.read_bytes() for path in paths] == [path.read_bytes() for path in second_paths]
    with Image.open(paths[0]) as image:
        assert image.convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_png_colors_are_not_quantized(tmp_path):
    colors = np.random.default_rng(0).integers(220, 256, (40, 40, 3), dtype=np.uint8)
    figure = Figure(figsize=(1, 1), dpi=40)
    figure.figimage(colors)
    png, _ = save_figure(FigureSpec("tints", "", "", figure), tmp_path)
    with Image.open(png) as image:
        np.testing.assert_array_equal(image.convert("RGB"), colors)


def test_options_are_encoded_in_the_filename(tmp_path):
    write_trained_study(tmp_path, seeds=2, points=3)
    paths = plot(tmp_path, "train_return", x="episode", smooth=3, width="double")
    assert paths[0].name == "curve-train_return-by-episode-smooth3-double.png"


def test_figures_of_a_partial_study_are_labeled(tmp_path, monkeypatch):
    titles = []
    monkeypatch.setattr(
        figures, "save_figure", lambda spec, _: titles.append(spec.figure.get_suptitle()) or []
    )
    plot(write_scored_study(tmp_path, {"A": [1, 2, 3], "B": []}))
    assert titles == ["Partial study"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "eval_retrun"}, "did you mean eval_return"),
        ({"arms": ["C"]}, "arm .?C"),
        ({"x": "steps"}, "did you mean step"),
        ({"x": "episode"}, "no values of episode"),
        ({"smooth": 0}, "at least 1, got 0"),
        ({"smooth": "3"}, "smooth must be an integer"),
        ({"smoth": 3}, "unknown argument smoth; did you mean smooth"),
        ({"columns": 3}, "columns must be a name"),
        ({"out": 3}, "out must be a path"),
        ({"kind": "curves"}, "did you mean curve"),
        ({"kind": "jacobian"}, "needs the leakage probe"),
        ({"kind": "iqm"}, "needs two environments"),
        ({"kind": "curve", "columns": "mean(eval_return, step <= 1)"}, "a curve needs a column"),
        ({"ax": Figure().subplots(2)}, r"one Axes per panel \(E\), got 2"),
        ({"ax": Figure()}, "ax must be a matplotlib Axes"),
        ({"colors": {"A": "bleu"}}, "colors.A: .* did you mean blue"),
        ({"colors": {"A": "0072B2"}}, 'did you mean "#0072B2"'),
        ({"colors": {"a": "red"}}, "unknown arm 'a'; did you mean A"),
        ({"names": {"A": "B"}}, "two arms would both be shown as 'B'"),
        ({"labels": {"eval_retrun": "x"}}, "did you mean eval_return"),
        ({"ylim": (1, 0)}, r"ylim: must be \[low, high\] with low < high"),
        ({"ylim": {"F": (0, 1)}}, "unknown environment 'F'"),
        ({"legend": "lower rigth"}, "did you mean lower right"),
        ({"per_figure": {"curve-eval_retrun": {}}}, "did you mean curve-eval_return"),
    ],
)
def test_an_invalid_option_raises_input_error(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        plot(write_curve_study(tmp_path, CURVES), **options)
