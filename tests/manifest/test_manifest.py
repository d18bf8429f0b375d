import pytest

from qablate.errors import InputError
from qablate.manifest.loader import read_claims

BASE = """\
name: study
envs: [A]
budget: {steps: 100}
agent: {kind: dqn, gamma: 0.9}
"""

LAYERED = """\
name: study
envs:
  A: {id: First-v0, agent: {gamma: 0.8, noise: {sigma: 2}}, budget: {episodes: 5}}
  B: Second-v0
budget: {steps: 100}
agent:
  kind: dqn
  gamma: 0.9
  hidden: [8, 8]
  tau: 1e-2
  noise: {sigma: 1, theta: 3}
  epsilon: {start: 1, end: 0.1, steps: 50}
arms:
  plain:
  lr 0.1=x:
    hidden: [4]
    target_every: 7
    epsilon: {start: 0.5, end: 0.2, episodes: 9}
    env: {kwargs: {wind: 1}}
    per_env: {A: {gamma: 0.7}}
  other: {kind: random}
profiles:
  paper: {seeds: 100..102, budget: {episodes: 8}}
"""


def test_minimal_manifest_has_one_arm_named_after_its_kind(read_text):
    manifest = read_text(BASE)
    assert [arm.name for arm in manifest.arms] == ["dqn"]
    assert manifest.seeds == list(range(10))


def test_layers_apply_in_order_and_merge_by_their_rules(read_text):
    plain, changed, other = read_text(LAYERED).arms
    assert plain.setups["B"].agent["tau"] == 0.01
    assert plain.setups["A"].agent["gamma"] == 0.8
    assert changed.setups["A"].agent == {
        "kind": "dqn",
        "gamma": 0.7,
        "hidden": [4],
        "target_every": 7,
        "noise": {"sigma": 2, "theta": 3},
        "epsilon": {"start": 0.5, "end": 0.2, "episodes": 9},
    }
    assert changed.setups["B"].agent["gamma"] == 0.9
    assert changed.setups["B"].env.kwargs == {"wind": 1}
    assert other.setups["A"].agent == {"kind": "random"}
    assert other.settings["A"]["budget"] == {"episodes": 5}
    assert other.settings["B"]["budget"] == {"steps": 100}


@pytest.mark.parametrize("name", ["epsilon", "priority_beta", "user_defined_temperature"])
@pytest.mark.parametrize(
    ("section", "overrides"),
    [
        ("arms: {X: {NAME: {start: 0.4, end: 1, episodes: 50}}}", []),
        ("factors: {NAME.episodes: [50]}", []),
        ("tuned: {dqn: {A: {NAME.episodes: 50}}}", []),
        ("", ["agent.NAME.episodes=50"]),
        ("", ["agent.NAME={start: 0.4, end: 1, episodes: 50}"]),
    ],
    ids=["arm", "factor", "tuned", "dotted override", "mapping override"],
)
def test_any_schedule_can_change_from_steps_to_episodes(read_text, name, section, overrides):
    text = BASE.replace("gamma: 0.9", "NAME: {start: 0.4, end: 1, steps: 1000}") + section
    overrides = [override.replace("NAME", name) for override in overrides]
    (arm,) = read_text(text.replace("NAME", name), overrides=overrides).arms
    assert arm.setups["A"].agent[name] == {"start": 0.4, "end": 1, "episodes": 50}


@pytest.mark.parametrize(
    ("base", "override", "expected"),
    [
        (
            "priority_beta: {start: 0, end: 1, steps: 9}",
            "priority_beta: {end: 0.5}",
            {"priority_beta": {"start": 0, "end": 0.5, "steps": 9}},
        ),
        ("epsilon: {floor: 0.1}", "epsilon: {decay: 0.5}", {"epsilon": {"decay": 0.5}}),
        ("plan: {steps: 9}", "plan: {episodes: 2}", {"plan": {"steps": 9, "episodes": 2}}),
        ("tau: null, target_every: 100", "tau: 0.1", {"tau": 0.1}),
    ],
    ids=["partial schedule", "epsilon replaces", "not a schedule", "target update"],
)
def test_arm_merges_with_shared_settings(read_text, base, override, expected):
    (arm,) = read_text(BASE.replace("gamma: 0.9", base) + f"arms: {{X: {{{override}}}}}").arms
    assert arm.setups["A"].agent == {"kind": "dqn", **expected}


def test_factors_expand_to_every_combination_with_labels_or_default_names(read_text):
    manifest = read_text(
        BASE + "factors: {double: [false, true], env.decoys: [0, 4]}\n"
        "labels: {Both: {double: true, env.decoys: 4}}\narms: {Extra: {gamma: 0.5}}"
    )
    assert [arm.name for arm in manifest.arms] == [
        "double=false,env.decoys=0",
        "double=false,env.decoys=4",
        "double=true,env.decoys=0",
        "Both",
        "Extra",
    ]
    assert manifest.arms[3].setups["A"].env.decoys == 4
    assert manifest.arms[4].levels == {}


def test_kind_factor_does_not_drop_other_factors(read_text):
    manifest = read_text(BASE + "factors: {n_step: [3], kind: [dqn, pdqn]}")
    assert manifest.arms[1].setups["A"].agent == {"kind": "pdqn", "n_step": 3}


def test_profile_overrides_and_seeds_apply_in_order(read_text):
    overrides = ["agent.epsilon.end=0.3", "arms.lr 0.1=x.n_step=2", "agent.target_every=5"]
    manifest = read_text(LAYERED, "paper", overrides)
    plain = manifest.arms[0].settings["B"]
    assert (manifest.seeds, plain["budget"]) == ([100, 101, 102], {"episodes": 8})
    assert plain["epsilon"] == {"start": 1, "end": 0.3, "steps": 50}
    assert "tau" not in plain
    assert manifest.arms[1].setups["A"].agent["n_step"] == 2
    assert read_text(LAYERED, "paper", seeds="[7, 5]").seeds == [7, 5]
    assert read_text(LAYERED, overrides={"budget.episodes": 3}).budget.steps is None


def test_list_of_names_selects_arms_and_environments(read_text):
    manifest = read_text(LAYERED, overrides=["envs=[B]", "arms=[lr 0.1=x]"])
    (arm,) = manifest.arms
    assert [setup.env.id for setup in arm.setups.values()] == ["Second-v0"]
    assert arm.setups["B"].agent["hidden"] == [4]


@pytest.mark.parametrize(
    ("text", "override", "layer"),
    [
        (BASE + "factors: {double: [false, true]}", "agent.double=true", "factors.double"),
        (BASE + "arms: {X: {tau: 0.1}}", "agent.target_every=3", "arms.X"),
        (BASE + "arms: {X: {kind: random}}", "agent.gamma=0.5", "arms.X"),
        (BASE.replace("[A]", "{A: {budget: {steps: 5}}}"), "budget.steps=9", "envs.A.budget"),
        (BASE + "arms: {X: {per_env: {A: {gamma: 1}}}}", "arms.X.gamma=0", "arms.X.per_env.A"),
    ],
)
def test_shadowed_override_error_names_the_shadowing_layer(read_text, text, override, layer):
    with pytest.raises(InputError, match=f"changes no run.* {layer};"):
        read_text(text, overrides=[override])


def test_misspelled_arm_in_override_is_rejected(read_text):
    with pytest.raises(InputError, match="plian is not among arms; did you mean plain"):
        read_text(LAYERED, overrides=["arms.plian.gamma=0.5"])
    assert read_text(LAYERED, overrides=["arms.more={gamma: 0.5}"]).arms[-1].name == "more"


def test_shadowed_profile_is_rejected_even_if_not_selected(read_text):
    with pytest.raises(InputError, match=r"profile p\): agent.gamma: changes no run"):
        read_text(BASE + "arms: {X: {gamma: 1}}\nprofiles: {p: {agent: {gamma: 0.5}}}")


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + LAYERED.encode(),
        LAYERED.replace("\n", "\r\n").encode(),
        LAYERED.replace("\n", "  \n").encode() + b"\n\n",
        LAYERED.replace("\n", "\t\n").encode(),
        LAYERED.encode("utf-16"),
        f"---\n{LAYERED}claims:\n...\n".encode(),
    ],
    ids=["bom", "crlf", "spaces", "tabs", "utf-16", "markers"],
)
def test_encoding_and_whitespace_variants_parse_identically(read_text, content):
    assert read_text(content).document == read_text(LAYERED).document


def test_names_are_parsed_as_strings(read_text):
    manifest = read_text(
        BASE.replace("study", "007") + "arms: {1.10: , null: , no: , 2024-01-01: }"
    )
    assert manifest.name == "007"
    assert [arm.name for arm in manifest.arms] == ["1.10", "null", "no", "2024-01-01"]


def test_numeric_keys_inside_env_kwargs_keep_their_type(read_text):
    manifest = read_text(BASE.replace("[A]", "{A: {kwargs: {prizes: {1: 5, '2': 6}}}}"))
    assert manifest.envs["A"].kwargs == {"prizes": {1: 5, "2": 6}}


BILLION_LAUGHS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "sedes: 3", "m.yaml, line 5: sedes: unknown key; did you mean seeds?"),
        (BASE + "evaluation: {point: 3}", "evaluation.point: unknown key; did you mean points?"),
        (BASE.replace("budget", "#"), "budget: is required"),
        (BASE.replace("kind: dqn, ", ""), "agent: requires a kind"),
        (BASE + "name: again", "line 5: the key name is repeated"),
        (BASE + "seeds: [1, 2, 1]", "the seed 1 is repeated"),
        (BASE + "seeds: 9..3", "first <= last, got 9..3"),
        (BASE + "seeds: true", "must be a count"),
        (BASE + "seeds: [-1]", "seeds.0: must be greater than or equal to 0, got -1"),
        (BASE.replace("[A]", "[A, A]"), "envs: the name A is repeated"),
        (BASE.replace("[A]", "[A, A]") + "profiles: {p: {}}\nx: 1", "x: unknown key"),
        (
            BASE.replace("100}", "100, episodes: 1}"),
            "steps=100 and episodes=1 are mutually exclusive",
        ),
        (BASE + "factors: {x: [1, 1]}", "factors.x: the level 1 is repeated"),
        (BASE + "factors: {x: [1]}\narms: {x=1: {}}", "two arms would be named x=1"),
        (BASE + "factors: {x: [1]}\nlabels: {L: {x: 2}}", "labels.L.x: must be one of [1], got 2"),
        (BASE + "arms: {X: {per_env: {a: {}}}}", "per_env.a: is not among envs; did you mean A?"),
        (BASE + "arms: {X: {env: {decoy: 1}}}", "arms.X.env.decoy: unknown key; did you mean"),
        (BASE + "factors: {agent.gamma: [1]}", "`agent.`; use gamma"),
        (BASE.replace("envs: ", "envs:\xa0"), "no-break spaces"),
        (BASE + "arms: {' X': {}}", "a name must be one line"),
        (BASE + "arms:\n\tX: {}", "line 6: not valid YAML"),
        (BASE + "seeds: !!python/name:os.getcwd", "is not allowed"),
        (BASE + "factors: {a: [1, 2], b: [1, 2]}\nseeds: 30000", "120,000 runs"),
        (BASE + "seeds: 0..99999999999", "between 1 and 100,000, got 100,000,000,000"),
        (BASE + "#" * 300_000, "at most 256 kB"),
        (BILLION_LAUGHS, "expand to more than"),
        ("a: &a [*a]", "recursive alias"),
        ("[" * 100_000, "nested too deeply"),
        ("", "must be a mapping"),
        (BASE.encode() + "question: café".encode("cp1252"), "save it as UTF-8"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_invalid_manifest_error_message(read_text, text, message):
    with pytest.raises(InputError) as error_info:
        read_text(text)
    assert message in str(error_info.value)


def test_claims_are_read_from_a_list_or_a_manifest(tmp_path):
    claim = "[{id: 1, metric: eval_auc, expect: A > B}]"
    for text in (claim, f"{BASE}claims: {claim}"):
        (tmp_path / "c.yaml").write_text(text)
        claims = read_claims(tmp_path / "c.yaml")
        assert [(claim.id, claim.expect) for claim in claims] == [("1", "A > B")]
