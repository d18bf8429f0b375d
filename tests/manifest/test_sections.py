"""The forms, limits and merge rules of the environment, evaluation and ablate sections."""

import pytest

from qablate.errors import InputError
from qablate.manifest.loader import build_manifest

BASE = """\
name: study
envs: {A: {metrics: [latency], eval_variants: {heavy: {load: 2, tau: 1}}}, B: }
budget: {steps: 100}
evaluation: {points: 4}
agent: {kind: dqn, double: true, target_every: {steps: 9}, network: a:B, network_kwargs: {tau: 1}}
"""
ABLATION = f"""{BASE}\
ablate:
  Double: {{double: false, per_env: {{A: {{gamma: 0.5}}}}}}
  1.10: {{network: null}}
arms: {{Random: {{kind: random}}}}
tuned: {{w/o Double: {{B: {{gamma: 0.7}}}}}}
"""


def get_setup(manifest, arm_index=0):
    return manifest.arms[arm_index].setups["A"]


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("metrics", "energy", {"energy": "mean"}),
        ("metrics", "[a, {b: sum}]", {"a": "mean", "b": "sum"}),
        ("metrics", "{energy: sum}", {"latency": "mean", "energy": "sum"}),
        ("metrics", "[]", {}),
        ("wrappers", "m:A", ["m:A"]),
        (
            "wrappers",
            "[m:A, {m:A: {}}, {m:B: {x: {1: 2}}}]",
            ["m:A", "m:A", {"m:B": {"x": {1: 2}}}],
        ),
        ("wrappers", "{m:A: , m:B: {x: 1}}", ["m:A", {"m:B": {"x": 1}}]),
        ("eval_variants", "{heavy: null, 2: {load: 3}}", {"2": {"load": 3}}),
        (
            "eval_variants",
            "{heavy: {target_every: 3}}",
            {"heavy": {"load": 2, "tau": 1, "target_every": 3}},
        ),
        ("parameter_indices", "[[0], [0, 1], []]", [[0], [0, 1], []]),
    ],
)
def test_environment_keys_accept_short_forms_and_merge(read_text, key, text, expected):
    manifest = read_text(BASE, overrides=[f"envs.A.{key}={text}"])
    assert getattr(get_setup(manifest).env, key) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("envs.A.metrics={latency: median}", "metrics.latency: must be 'mean', .* got 'median'"),
        ("envs.A.metrics=[a, a]", "the name a is repeated"),
        ("envs.A.wrappers=[Delay]", "must be module:Class .* got 'Delay'"),
        ("envs.A.wrappers=[{m:A: , steps: 2}]", "must be module:Class"),
        ("envs.A.eval_variants={heavy: 2}", "eval_variants.heavy: must be a mapping, got 2"),
        ("envs.A.parameter_indices=[[0, 0]]", "the index 0 is repeated"),
        ("envs.A.parameter_indices=[[-1]]", "greater than or equal to 0, got -1"),
        ("envs.A.parameter_indices=[0, 1]", "must be a valid list, got 0"),
        ("evaluation={points: 2, every: 5}", "points=2 and every=5 are mutually exclusive"),
        ("interim_seeds=[5, 5]", "must be increasing"),
        ("interim_seeds=[1]", "greater than or equal to 5, got 1"),
        ("ablate={Double: {}}", "ablate.Double: must have the settings that remove"),
    ],
)
def test_invalid_values_are_named(read_text, override, message):
    with pytest.raises(InputError, match=message):
        read_text(BASE, overrides=[override])


def test_evaluation_interval_replaces_points_and_survives_a_round_trip(read_text):
    manifest = read_text(BASE, overrides=["evaluation.every=30"])
    assert manifest.evaluation.count_points(manifest.budget) == 4  # 30, 60, 90 and 100
    document = manifest.document.model_dump(exclude_none=True)
    assert build_manifest(document, manifest.source).evaluation.every == 30
    restored = read_text(BASE, overrides=["evaluation.every=30", "evaluation={points: 7}"])
    assert restored.evaluation.count_points(manifest.budget) == 7
    with pytest.raises(InputError, match="at most 10,000 evaluation points, got 10,001"):
        read_text(BASE, overrides=["evaluation.every=1", "budget.steps=10001"])


@pytest.mark.parametrize(("text", "expected"), [("5", [5]), ("[5, 10]", [5, 10])])
def test_interim_seeds_accept_a_count_or_a_list(read_text, text, expected):
    assert read_text(f"{BASE}interim_seeds: {text}").document.interim_seeds == expected


@pytest.mark.parametrize(
    ("arm", "name", "expected"),
    [
        ("{target_every: {updates: 3}}", "target_every", {"updates": 3}),
        ("{network_kwargs: {target_every: 2}}", "network_kwargs", {"tau": 1, "target_every": 2}),
        ("{network: a:B}", "network_kwargs", {"tau": 1}),
        ("{network: a:C, network_kwargs: {width: 2}}", "network_kwargs", {"width": 2}),
        ("{network: null}", "network_kwargs", None),
        ("{kind: dqn}", "double", True),
    ],
)
def test_agent_settings_merge(read_text, arm, name, expected):
    assert get_setup(read_text(f"{BASE}arms: {{X: {arm}}}")).agent.get(name) == expected


def test_ablate_builds_the_full_arm_and_one_arm_per_component(read_text):
    manifest = read_text(ABLATION)
    assert [arm.name for arm in manifest.arms] == ["Full", "w/o Double", "w/o 1.10", "Random"]
    assert manifest.ablation_arms == {"Double": "w/o Double", "1.10": "w/o 1.10"}
    assert [get_setup(manifest, index).agent["double"] for index in range(3)] == [True, False, True]
    assert [setup.agent["gamma"] for setup in manifest.arms[1].setups.values()] == [0.5, 0.7]


@pytest.mark.parametrize(
    ("override", "arms", "components"),
    [
        ("arms=[Full, w/o 1.10]", ["Full", "w/o 1.10"], ["1.10"]),
        ("arms=[w/o Double, Random]", ["w/o Double", "Random"], []),
        ("arms=[Full]", ["Full"], []),
        ("ablate=[1.10, double]", ["Full", "w/o 1.10", "w/o double", "Random"], ["1.10", "double"]),
        ("envs=[B]", ["Full", "w/o Double", "w/o 1.10", "Random"], ["Double", "1.10"]),
    ],
)
def test_overrides_select_among_the_ablation(read_text, override, arms, components):
    manifest = read_text(ABLATION, overrides=[override])
    assert [arm.name for arm in manifest.arms] == arms
    assert list(manifest.ablation_arms) == components
    for arm in manifest.arms:
        is_removed = arm.name.casefold() == "w/o double"
        assert (arm.setups["B"].agent.get("double") is False) == is_removed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("factors: {n_step: [1, 3]}", "ablate and factors are mutually exclusive"),
        ("tuned: {w/o double: {A: {double: true}}}", "would override what ablate sets"),
        ("arms: {Full: {n_step: 3}}", "line 7: arms.Full: ablate already defines the arm Full"),
    ],
)
def test_ablate_rejects_conflicting_sections(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(f"{BASE}ablate: [double]\n{text}")
