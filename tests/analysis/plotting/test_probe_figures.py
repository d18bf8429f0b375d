from types import SimpleNamespace

import gymnasium
import pandas as pd
import pytest
from matplotlib.figure import Figure

from qablate.analysis.plotting.options import PROBE_KINDS
from qablate.analysis.plotting.probe_figures import DEFAULT_ACTION_NAMES, create_probe_figures
from qablate.analysis.plotting.style import COLORS, PlotStyle, use_paper_style
from qablate.manifest.figure_options import FigureOptions
from tests.analysis.studies import write_manifest

ARMS = ["$leaky$", "multipass"]


@pytest.fixture
def create_figures(tmp_path):
    def create(curves=None, env_id="E", provenance=None, axes=None, options=None, **details):
        envs = {"a/b": env_id, "other": "F"}
        manifest = write_manifest(tmp_path, envs=envs, arms={arm: {} for arm in ARMS})
        study = SimpleNamespace(
            manifest=manifest,
            envs=list(envs),
            arms=ARMS,
            curves=pd.DataFrame() if curves is None else curves,
            read_details=details.get,
            provenance=provenance or {},
        )
        style = PlotStyle(manifest, FigureOptions(**options or {}), axes=axes)
        with use_paper_style():
            specs = [s for kind in PROBE_KINDS for s in create_probe_figures(study, style, kind)]
        assert axes is None or specs[0].figure is axes[0].figure
        return specs

    return create


def create_table(columns, rows):
    return pd.DataFrame(rows, columns=["arm", "seed", *columns.split()]).assign(env="a/b")


def test_a_study_without_probes_has_no_probe_figures(create_figures):
    assert create_figures(create_table("step eval_return", [("multipass", 0, 10, 1.0)])) == []


def test_heatmap_weights_runs_equally_and_excludes_zero_gradient_runs(create_figures):
    runs = {0: [1, 1, 1, 1], 1: [300, 100, 0, 0], 2: [0, 0, 0, 0]}
    rows = [
        ("$leaky$", seed, cell // 2, cell % 2, cell % 2, gradient)
        for seed, gradients in runs.items()
        for cell, gradient in enumerate(gradients)
    ]
    (spec,) = create_figures(jacobian=create_table("action parameter owner gradient", rows))
    ax = spec.figure.axes[0]
    assert ax.images[0].get_array().tolist() == [[0.5, 0.25], [0.125, 0.125]]
    assert [outline.get_xy() for outline in ax.patches] == [(-0.5, -0.5), (0.5, 0.5)]
    assert "/" not in spec.name


def test_sweep_shows_the_first_seed_and_colors_only_other_actions(create_figures):
    rows = [
        ("multipass", seed, 0, 1, value, action, seed + action * value)
        for seed in (7, 3)
        for value in (1, -1)
        for action in (0, 1)
    ]
    (spec,) = create_figures(
        sweep=create_table("parameter owner value action q", rows), axes=[Figure().subplots()]
    )
    other_action, own_action = spec.figure.axes[0].lines
    assert (list(other_action.get_ydata()), list(own_action.get_ydata())) == ([3, 3], [2, 4])
    assert other_action.get_color() == COLORS[1] != own_action.get_color()


def test_values_are_averaged_over_runs_along_the_axis_that_they_share(create_figures):
    rows = [
        ("multipass", seed, 10 * episode + seed, episode, episode + seed, -seed)
        for seed in (0, 2)
        for episode in (5, 10)
    ]
    (spec,) = create_figures(
        create_table("step episode q_estimate q_actual", rows), axes=[Figure().subplots()]
    )
    actual, estimated = spec.figure.axes[0].lines
    assert estimated.get_xydata().tolist() == [[5, 6], [10, 11]]
    assert actual.get_xydata().tolist() == [[5, -1], [10, -1]]


STORED_NAMES = {"arms": [{"env": "a/b", "arm": "multipass", "action_names": ["local", "$edge$"]}]}


@pytest.mark.parametrize(
    ("arguments", "expected_names"),
    [
        ({}, ["0", "1"]),
        ({"env_id": "Platform-v0"}, ["run", "hop"]),
        ({"provenance": STORED_NAMES}, ["local", "$edge$"]),
        ({"provenance": STORED_NAMES, "options": {"action_names": {"a/b": ["x"]}}}, ["x", "1"]),
    ],
)
def test_heatmap_names_the_actions(create_figures, arguments, expected_names):
    rows = [("multipass", 0, cell // 2, cell % 2, cell % 2, 1) for cell in range(4)]
    ax = Figure().subplots()
    table = create_table("action parameter owner gradient", rows)
    create_figures(jacobian=table, axes=[ax], **arguments)
    for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
        assert [label.get_text() for label in labels] == expected_names


@pytest.mark.parametrize(("env_id", "names"), DEFAULT_ACTION_NAMES.items())
def test_default_action_names_are_those_of_the_simulators(env_id, names):
    assert gymnasium.make(f"qablate:{env_id}").unwrapped.task.action_names == names


def test_heatmap_outlines_a_shared_parameter_for_each_action(create_figures):
    usage = [[1, 0, 1], [0, 1, 1]]
    rows = [("multipass", 0, k, p, p % 2, 1, usage[k][p]) for k in range(2) for p in range(3)]
    (spec,) = create_figures(jacobian=create_table("action parameter owner gradient used", rows))
    outlines = [(*patch.get_xy(), patch.get_width()) for patch in spec.figure.axes[0].patches]
    assert outlines == [(-0.5, -0.5, 1), (1.5, -0.5, 1), (0.5, 0.5, 2)]
