import gymnasium
import numpy as np
import pytest
from matplotlib.figure import Figure

from qablate.analysis.data.return_bounds import get_return_bounds
from qablate.analysis.plotting.figures import plot
from qablate.manifest.schema import Environment
from tests.analysis.studies import write_csv, write_scored_study


@pytest.mark.parametrize("env_id", ["CartPole-v0", "CartPole-v1", "Acrobot-v1", "MountainCar-v0"])
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_return_bounds_match_gymnasium(env_id):
    env = gymnasium.make(env_id)
    env.reset(seed=0)
    total = env.step(0)[1] * env.spec.max_episode_steps
    assert get_return_bounds(Environment(id=env_id)) == tuple(sorted([0, total]))


@pytest.mark.parametrize(
    ("settings", "highest_return", "is_clipped"),
    [
        ({"id": "CartPole-v1"}, 500, True),
        ({"id": "CartPole-v1", "max_steps": 800}, 800, True),
        ({"id": "Platform-v0"}, 1, True),
        ({"id": "CartPole-v1", "kwargs": {"sutton_barto_reward": True}}, 500, False),
        ({"id": "CartPole-v1", "wrappers": ["rewards:Bonus"]}, 500, False),
        ({"id": "CartPole-v1"}, 1000, False),  # imported runs can have another time limit
    ],
)
def test_a_band_ends_at_the_highest_possible_return(tmp_path, settings, highest_return, is_clipped):
    returns = (highest_return * np.array([1, 1, 1, 1, 0.2])).tolist()
    write_scored_study(tmp_path, {"A": returns}, envs={"E": settings})
    rows = [
        {"env": "E", "arm": "A", "seed": seed, "step": step, "eval_return": value}
        for seed, value in enumerate(returns)
        for step in (100, 200)
    ]
    write_csv(tmp_path / "curves.csv", rows)
    plot(tmp_path, ax=(ax := Figure().subplots()))
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    # The mean is 0.84, its standard error 0.16, and Student's t quantile 2.7764.
    expected = 1 if is_clipped else 0.84 + 2.7764 * 0.16
    assert top / highest_return == pytest.approx(expected, abs=1e-4)
