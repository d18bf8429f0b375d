import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

from qablate.analysis import formatting
from qablate.analysis.data.study import load
from qablate.analysis.expressions import CurveMean
from qablate.analysis.inference.robust_intervals import (
    compute_iqm_interval,
    compute_median_interval,
)
from qablate.analysis.plotting import figures
from qablate.analysis.plotting.figures import plot
from qablate.errors import InputError
from qablate.result_format import encode_filename
from tests.analysis.plotting.test_figures import CURVES, plot_on_axes
from tests.analysis.studies import (
    write_curve_study,
    write_manifest,
    write_scored_study,
    write_trained_study,
)

EDGE = {"E": {"metrics": {"QoS": "mean"}, "eval_variants": {"heavy": {"load": 2}}}}
OPTIONS = {
    "title": "50% & $more$",
    "xlabel": "Frames",
    "ylabel": "a_b < c",
    "xlim": [50, 250],
    "ylim": {"E": [-1, 20]},
    "names": {"B": "_$\\ours$"},
    "order": ["B"],
    "colors": {"B": "#0072B2"},
}


@pytest.fixture
def capture_figures(monkeypatch):
    """Return a function that calls `plot` and returns its figures by name, without saving them."""

    def capture(*arguments, **options):
        captured = {}
        monkeypatch.setattr(
            figures, "save_figure", lambda spec, _: captured.update({spec.name: spec.figure}) or []
        )
        plot(*arguments, **options)
        return captured

    return capture


def write_options(directory, **fields):
    write_manifest(directory, seeds=3, arms={"A": {}, "B": {}}, **fields)
    return directory


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def get_band(ax, index=0):
    return ax.collections[index].get_paths()[0].vertices


@pytest.mark.parametrize("source", ["manifest", "per_figure", "file", "arguments"])
def test_each_source_of_options_gives_the_same_figure(tmp_path, source):
    directory, arguments = write_curve_study(tmp_path / "study", CURVES), {}
    if source == "manifest":
        write_options(directory, figures=OPTIONS)
    elif source == "per_figure":
        shared = {key: OPTIONS[key] for key in ("names", "order", "colors")}
        axes_options = {key: value for key, value in OPTIONS.items() if key not in shared}
        per_figure = {"curve-eval_return": axes_options, "curve": {"title": "less specific"}}
        write_options(directory, figures=shared | {"per_figure": per_figure})
    elif source == "file":
        arguments = {"options_file": write_options(tmp_path, figures=OPTIONS) / "study.yaml"}
    else:
        write_options(directory, figures={"title": "overridden", "colors": {"B": "red"}})
        arguments = OPTIONS
    ax = plot_on_axes(directory, **arguments)
    assert (ax.get_title(), ax.get_xlabel(), ax.get_ylabel()) == (
        "50% & $more$",
        "Frames",
        "a_b < c",
    )
    assert (ax.get_xlim(), ax.get_ylim()) == ((50, 250), (-1, 20))
    assert get_texts(ax.get_legend().get_texts()) == ["_$\\ours$", "A"]
    # A loses its default color, which B now has.
    assert ax.lines[0].get_color() == "#0072B2" != ax.lines[1].get_color()
    assert not ax.title.get_parse_math()
    ax.figure.get_tightbbox()  # mathtext would reject \ours


def test_axis_options_of_the_manifest_apply_only_to_the_learning_curve(tmp_path, capture_figures):
    write_curve_study(tmp_path, CURVES)
    write_options(tmp_path, figures={"xlim": [0, 999], "labels": {"eval_return": "Score"}})
    curve, scores = (figure.axes[0] for figure in capture_figures(tmp_path).values())
    assert curve.get_xlim()[1] == 999 > scores.get_xlim()[1]
    assert curve.get_ylabel() == scores.get_xlabel() == "Score"
    assert list(capture_figures(tmp_path, title="T")) == ["curve-eval_return-by-step-custom"]


def test_an_unknown_name_in_the_manifest_is_reported_with_its_line(tmp_path):
    write_options(write_curve_study(tmp_path, CURVES), figures={"order": ["b"]})
    with pytest.raises(
        InputError, match=r"line \d+: figures.order: unknown arm 'b'; did you mean B"
    ):
        plot(tmp_path)


@pytest.fixture(scope="module")
def factorial_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("factorial")
    fields = {"envs": ["E", "F"], "factors": {"f": [1, 2]}}
    return load(write_trained_study(directory, points=3, seeds=4, **fields))


@pytest.mark.parametrize(
    ("kind", "panel_count"),
    [
        ("curve", 2),
        ("scores", 2),
        ("effects", 2),
        ("sensitivity", 2),
        ("aggregate", 1),
        ("profiles", 1),
        ("iqm", 1),
    ],
)
@pytest.mark.parametrize("legend", [True, False])
def test_each_kind_accepts_axes_and_a_legend(factorial_study, kind, panel_count, legend):
    figure = Figure((5, 4))
    axes = figure.subplots(panel_count, squeeze=False)
    assert plot(factorial_study, kind=kind, ax=axes, legend=legend, xlabel="X") == []
    assert all(ax.lines and ax.get_xlabel() == "X" for ax in axes.flat)
    assert (axes[0, 0].get_legend() is not None) == legend
    assert (figure.get_size_inches().tolist(), figure.legends) == ([5, 4], [])
    assert not (factorial_study.path / "figures").exists()


def test_median_and_iqm_intervals_match_scipy():
    values = np.random.default_rng(0).lognormal(size=(22, 3))
    values[:5, 1], values[:, 2] = np.nan, np.nan
    medians, iqms = (
        np.array(compute_median_interval(values)),
        np.array(compute_iqm_interval(values)),
    )
    for point, sample in enumerate([values[:, 0], values[5:, 1]]):
        interval = stats.quantile_test(sample).confidence_interval()
        assert medians[:, point] == pytest.approx([np.median(sample), *interval])
        assert iqms[0, point] == pytest.approx(stats.trim_mean(sample, 0.25))
    assert np.isnan([medians[:, 2], iqms[:, 2]]).all()
    # With 22 runs, scipy's asymptotic standard error is within 15% of the finite-sample one.
    low, high = stats.mstats.trimmed_mean_ci(values[:, 0], (0.25, 0.25))
    assert iqms[2, 0] - iqms[1, 0] == pytest.approx(high - low, rel=0.15)


def test_iqm_interval_matches_a_worked_example():
    # Winsorized: 3 3 3 4 5 6 6 6, whose squared deviations sum to 14; 4 values are kept.
    iqm, _, high = compute_iqm_interval(np.array([[-50.0, 2, 3, 4, 5, 6, 7, 99]]).T)
    assert (iqm, high - iqm) == pytest.approx((4.5, stats.t.ppf(0.975, 3) * (14 / 12) ** 0.5))


@pytest.mark.parametrize(("statistic", "expected"), [("mean", 17), ("median", 2), ("iqm", 3)])
def test_statistic_of_a_curve(tmp_path, statistic, expected):
    write_curve_study(tmp_path, {"A": [[0, value] for value in (0, 1, 2, 6, 76)]})
    assert plot_on_axes(tmp_path, statistic=statistic).lines[0].get_ydata()[-1] == expected


def test_iqm_curve_pools_the_normalized_runs_of_all_environments(factorial_study):
    finals = factorial_study.runs.groupby("env")["eval_return"]
    curves = factorial_study.curves
    low, high = curves["env"].map(finals.min()), curves["env"].map(finals.max())
    normalized = ((curves["eval_return"] - low) / (high - low))[curves["arm"] == "f=2"]
    expected = normalized.groupby(curves["step"]).agg(stats.trim_mean, 0.25)
    ax = plot_on_axes(factorial_study, kind="iqm")
    assert ax.lines[1].get_ydata() == pytest.approx(expected.to_numpy(), abs=1e-3)
    band = get_band(ax, 1)
    assert band[:, 1].min() < expected.min() < expected.max() < band[:, 1].max()


@pytest.mark.parametrize(
    "fields",
    [
        {"figures": {"bounds": {"eval_return": [0, 12]}}},
        {"claims": [{"expect": "A > 1", "bounds": [0, 12]}]},
    ],
)
def test_bands_and_bars_stay_inside_known_bounds(tmp_path, fields):
    write_curve_study(tmp_path, CURVES)
    assert get_band(plot_on_axes(tmp_path))[:, 1].max() > 19
    write_options(tmp_path, **fields)
    band = get_band(plot_on_axes(tmp_path))[:, 1]
    assert (band.min(), band.max()) == (0, 12)
    assert plot_on_axes(tmp_path, kind="scores").lines[2].get_xdata().tolist() == [0, 12]


@pytest.fixture(scope="module")
def edge_study(tmp_path_factory):
    arms = {"A": {}, "Rule": {"kind": "scripted", "policy": "module:function"}}
    directory = tmp_path_factory.mktemp("edge")
    write_trained_study(directory, points=3, seeds=3, envs=EDGE, arms=arms)
    for path in directory.glob("*.csv"):
        table = pd.read_csv(path)
        columns = {"QoS": 1 + table["seed"], "QoS_heavy": 5, "success_heavy": table["seed"] % 2}
        table.assign(**columns).to_csv(path, index=False)
    return load(directory)


def test_user_metrics_and_variants_have_default_figures(edge_study, capture_figures):
    by_name = capture_figures(edge_study, labels={"QoS": "Delay (ms)"})
    assert by_name["curve-qos-by-step-custom"].axes[0].get_ylabel() == "Delay (ms)"
    assert by_name["scores-qos_heavy-custom"].axes[0].get_xlabel() == "Delay (ms), heavy"
    band = get_band(by_name["curve-success_heavy-by-step-custom"].axes[0])[:, 1]
    assert (band.min(), band.max()) == (0, 1)


def test_a_scripted_arm_is_a_horizontal_line_at_its_final_score(edge_study):
    line = plot_on_axes(edge_study).lines[1]
    expected = edge_study.get_runs("E", "Rule")["eval_return"].mean()
    assert list(line.get_xdata()) == [0, 1]  # in axes coordinates
    assert line.get_ydata() == pytest.approx([expected] * 2)


def test_several_metrics_share_a_figure(edge_study, capture_figures):
    (figure,) = capture_figures(edge_study, ["eval_return", "QoS"], combine=True).values()
    assert [ax.get_ylabel() for ax in figure.axes] == ["Evaluation return", "QoS"]
    ax = plot_on_axes(edge_study, columns=["QoS", "QoS_heavy"], overlay=True, arms=["A"])
    assert [(line.get_ydata()[0], line.get_linestyle()) for line in ax.lines] == [
        (2, "-"),
        (5, "--"),
    ]
    assert get_texts(ax.get_legend().get_texts()) == ["A", "QoS", "QoS, heavy"]


def test_several_directories_share_a_figure(tmp_path):
    old = write_curve_study(tmp_path / "old", CURVES)
    new = write_curve_study(tmp_path / "new", {"A": [[9, 9], [7, 7]], "C": [[1, 1], [3, 3]]})
    ax = plot_on_axes([old, new, old])
    finals = {line.get_label(): line.get_ydata()[-1] for line in ax.lines}
    assert finals == {"A (old)": 6, "B": 6, "A (new)": 8, "C": 2}
    assert "Partial" not in ax.get_title()
    assert plot_on_axes([old, new], arms=["C"]).lines[0].get_ydata()[-1] == 2


def test_directories_with_different_environments_have_default_figures(tmp_path, capture_figures):
    directories = [
        write_trained_study(
            tmp_path / env,
            2,
            seeds=2,
            envs=[env],
            arms={"A": {}, env: {}},
            figures={"names": {env: "Ours"}} if env == "E" else {},
        )
        for env in "EF"
    ]
    by_name = {name[:-7]: figure for name, figure in capture_figures(directories).items()}
    assert [len(ax.lines) for ax in by_name["curve-eval_return-by-step"].axes] == [2, 2]
    assert [line.get_label() for line in by_name["iqm-by-step"].axes[0].lines] == ["A"]


def test_a_second_call_extends_the_callers_axes(tmp_path):
    ax = Figure().subplots()
    ax.axhline(3, label="Human")
    plot(write_curve_study(tmp_path / "a", CURVES), ax=ax, arms=["A"])
    plot(write_curve_study(tmp_path / "b", {"C": [[1] * 9] * 2}), ax=ax)
    assert get_texts(ax.get_legend().get_texts()) == ["Human", "A", "C"]
    assert ax.get_xlim()[0] == 0 < 900 < ax.get_xlim()[1]


def test_aggregates_use_the_seeds_that_all_arms_have_after_early_stopping(tmp_path):
    fields = {"envs": ["E", "F"], "arms": {"A": {}, "B": {}}, "claims": [{"expect": "A < B"}]}
    write_trained_study(tmp_path, 2, seeds=8, interim_seeds=[5], **fields)
    runs = pd.read_csv(tmp_path / "runs.csv")
    runs.query("env == 'F' or seed < 5").to_csv(tmp_path / "runs.csv", index=False)
    ax = plot_on_axes(tmp_path, kind="iqm")
    assert (len(ax.lines), ax.get_title().replace("\xa0", " ")) == (2, "2 environments (n = 5)")


def test_a_contribution_is_the_paired_difference_from_the_full_method(tmp_path):
    full, without_a = [5, 7, 6, 9, 8], [1, 4, 2, 3, 6]
    scores = {"Full": full, "w/o A": without_a, "w/o B": [None, 7, 7, 8, 8], "Other": full}
    ablate = {"A": {"double": False}, "B": {"dueling": False}}
    agent = {"kind": "dqn", "double": True, "dueling": True}
    write_scored_study(tmp_path, scores, ablate=ablate, agent=agent, arms={"Other": {"gamma": 0.5}})
    ax = plot_on_axes(tmp_path, kind="contributions")
    _, bar, point, *unbounded = ax.lines
    assert get_texts(ax.get_yticklabels()) == ["A", "B"]
    assert point.get_xdata() == pytest.approx([3.8])
    assert bar.get_xdata() == pytest.approx(stats.ttest_rel(full, without_a).confidence_interval())
    assert ">" in [line.get_marker() for line in unbounded]


def test_text_on_the_callers_axes_never_goes_through_tex(tmp_path):
    write_curve_study(tmp_path, CURVES)
    with mpl.rc_context({"text.usetex": True}):
        ax = plot_on_axes(tmp_path, kind="scores", names={"A": "50%_a", "B": "双重"})
    assert [label.get_usetex() for label in ax.get_yticklabels()] == [False, False]


@pytest.mark.parametrize(
    ("column", "released_label"),
    [("q_actual", "earned return"), ("order_flips", "share of orders flipped")],
)
def test_rewording_a_label_keeps_the_released_filename(column, released_label):
    filename = formatting.format_metric_filename(CurveMean(column, "step", 1000))
    assert filename == encode_filename(f"{released_label}, mean to step 1,000")
