from qablate.analysis.plotting.options import validate_figure_options
from qablate.manifest.loader import read_manifest

MANIFEST = """
name: toy
envs: {E: {metrics: {latency: mean}}, F: {}}
budget: {steps: 10}
agent: {kind: dqn}
arms: {A: {}, B: {}}
figures:
  names: {A: Ours, B: Theirs, E: Edge}
  order: [B, A]
  reference: B
  goals: {latency: min}
  ylim: {E: [0, 1], F: [0, 2]}
  per_figure: {curve-latency: {title: T}, scores: {xlim: {E: [0, 1]}, legend: false}}
"""


def test_an_override_removes_the_figure_options_of_what_it_removes(tmp_path):
    (tmp_path / "toy.yaml").write_text(MANIFEST)
    manifest = read_manifest(tmp_path / "toy.yaml", overrides=["arms=[A]", "envs=[F]"])
    validate_figure_options(manifest, [])
    assert manifest.document.figures.model_dump() == {
        "names": {"A": "Ours"},
        "order": ["A"],
        "ylim": {"F": [0, 2]},
        "per_figure": {"scores": {"xlim": {}, "legend": False}},
    }
