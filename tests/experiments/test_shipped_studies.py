from pathlib import Path

import pytest

import qablate
from qablate.analysis.inference.claims import validate_claims
from qablate.experiments.discovery import list_shipped_studies
from qablate.experiments.planning.validation import build_plan
from qablate.manifest.loader import read_manifest

PUBLISHED = sorted(Path(__file__).parents[2].glob("results/published/*/study.yaml"))


@pytest.mark.parametrize("name", list_shipped_studies())
def test_a_shipped_study_is_valid_and_its_paper_profile_is_larger(name):
    costs = []
    for profile in (None, "paper"):
        manifest = read_manifest(list_shipped_studies()[name], profile)
        plan = build_plan(manifest, "cpu", eager=True)
        validate_claims(manifest, plan.probe_columns)
        assert manifest.claims
        assert max(manifest.seeds) < 1000  # seeds >= 1000 are reserved for pilot runs
        costs.append(len(manifest.seeds) * sum(c.estimated_seconds for c in plan.conditions))
    assert costs[1] > costs[0]


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.parent.name)
def test_published_results_are_complete_and_have_the_shipped_claims(path):
    study = qablate.load(path.parent)
    shipped = read_manifest(list_shipped_studies()[study.manifest.name], study.manifest.profile)
    assert not study.is_partial
    assert (study.manifest.claims, study.manifest.seeds) == (shipped.claims, shipped.seeds)
