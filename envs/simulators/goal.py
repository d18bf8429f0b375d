"""Robot Soccer Goal (Masson, Ranchod and Konidaris 2016), as used by Bester et al. (2019).

A player dribbles and shoots past a keeper. A goal gives reward 50, and any other termination gives
minus the ball's distance from the goal. Positions and velocities are complex numbers, x + iy.
"""

import cmath
import dataclasses
import math

from qablate.envs.base import Frame
from qablate.envs.simulators.base import (
    Outcome,
    Simulator,
    clip,
    create_task,
    sample_uniform,
    wrap_angle,
)
from qablate.envs.simulators.rendering import (
    AGENT_COLOR,
    BACKGROUND_COLOR,
    FOREGROUND_COLOR,
    OPPONENT_COLOR,
    SCENERY_COLOR,
    TARGET_COLOR,
    Canvas,
)
from qablate.kernel import kernel
from qablate.rng import RngState, sample_unit
from qablate.task import Floats, Observations, Task

KICK_TO = 0

# Offsets in the state, whose first 14 values are also those of the observation.
PLAYER, KEEPER, BALL, STEP_COUNT = 0, 5, 10, 14
# Offsets within a body, whose position is at 0.
VELOCITY, HEADING = 2, 4

GOAL_LINE_X, TOUCHLINE_Y, POST_Y, NET_BACK_X = 20.0, 15.0, 7.01, 22.44
KICK_REACH, CATCH_REACH = 1.6, 2.0
PERSON_RADIUS, BALL_RADIUS = 0.9, 0.4
PERSON_DECAY, BALL_DECAY = 0.4, 0.94
KICK_POWER_RATE = 0.027
MAX_STEPS, GOAL_REWARD = 100, 50.0


class Goal(Simulator):
    repair_kick_to: bool = False
    """Aim kick-to at (p0, p1), as the papers describe. The original code aims at (p0, p0)."""

    dynamics = __name__
    state_size = 15
    reports_success = True
    unconfined = (0, 1, 4, 5, 6, 10, 11)
    step_seconds = 4e-6
    learner_episode_steps = 3.8
    frames_per_second = 2

    def task(self) -> Task:
        position = [(0, GOAL_LINE_X), (-TOUCHLINE_Y, TOUCHLINE_Y)]
        person = [*position, (-1, 1), (-1, 1), (-math.pi, math.pi)]
        ball = [*position, (-3, 3), (-3, 3)]
        keeper_features = [(-1, 1), (-1, 1), (-POST_Y, 2 * POST_Y)]
        kick_to, shoot = [(0, 2 * GOAL_LINE_X), (-TOUCHLINE_Y, TOUCHLINE_Y)], [(-POST_Y, POST_Y)]
        task = create_task([*person, *person, *ball, *keeper_features], [kick_to, shoot, shoot])
        return dataclasses.replace(task, action_names=("kick to", "shoot left", "shoot right"))

    def constants(self) -> bool:
        return self.repair_kick_to

    def draw(self, state: Floats) -> Frame:
        canvas = Canvas((-9, -17), (31, 17))
        canvas.box((0, -TOUCHLINE_Y), GOAL_LINE_X, 2 * TOUCHLINE_Y, SCENERY_COLOR)
        canvas.box((GOAL_LINE_X, -POST_Y), NET_BACK_X - GOAL_LINE_X, 2 * POST_Y, TARGET_COLOR)
        for body, color in ((PLAYER, AGENT_COLOR), (KEEPER, OPPONENT_COLOR)):
            center = (state[body], state[body + 1])
            canvas.disc(center, PERSON_RADIUS, color)
            canvas.ray(center, state[body + HEADING], PERSON_RADIUS, BACKGROUND_COLOR)
        canvas.disc((state[BALL], state[BALL + 1]), BALL_RADIUS, FOREGROUND_COLOR)
        return canvas.frame()


@kernel
def begin(state: Floats, repair_kick_to: bool, rng_state: RngState) -> None:
    state[:] = 0.0
    player = complex(0.0, sample_uniform(rng_state, -TOUCHLINE_Y, TOUCHLINE_Y))
    heading = cmath.phase(GOAL_LINE_X - player)
    ball = player + (KICK_REACH - 1e-12) * _make_unit_vector(heading)
    keeper = complex(14.5, clip(_compute_line_y(ball, GOAL_LINE_X - ball, 14.5), -9.16, 9.16))
    _set_vector(state, PLAYER, player)
    _set_vector(state, KEEPER, keeper)
    _set_vector(state, BALL, ball)
    state[PLAYER + HEADING], state[KEEPER + HEADING] = heading, cmath.phase(ball - keeper)


@kernel
def advance(
    state: Floats,
    repair_kick_to: bool,
    rng_state: RngState,
    action_index: int,
    parameters: Floats | tuple[float, float],
) -> Outcome:
    state[STEP_COUNT] += 1
    if state[STEP_COUNT] >= MAX_STEPS:
        return -_compute_goal_distance(_get_vector(state, BALL)), True, False, 0
    if action_index == KICK_TO:
        target = complex(parameters[0], parameters[1] if repair_kick_to else parameters[0])
    else:
        target = complex(GOAL_LINE_X + BALL_RADIUS, parameters[0])
    ticks = 0
    while True:
        ticks += 1
        _steer_player(state, rng_state, target)
        _steer_keeper(state, rng_state)
        _move_bodies(state)
        ball = _get_vector(state, BALL)
        if GOAL_LINE_X <= ball.real <= NET_BACK_X and abs(ball.imag) <= POST_Y:
            return GOAL_REWARD, True, True, ticks
        sample_unit(rng_state)  # the original samples a catch, which always succeeds
        is_out_of_bounds = not (0 <= ball.real <= GOAL_LINE_X and abs(ball.imag) <= TOUCHLINE_Y)
        if is_out_of_bounds or _compute_norm(ball - _get_vector(state, KEEPER)) < CATCH_REACH:
            return -_compute_goal_distance(ball), True, False, ticks
        is_ball_at_rest = _compute_norm(_get_vector(state, BALL + VELOCITY)) <= 0.1
        if (
            action_index == KICK_TO
            and is_ball_at_rest
            and _compute_norm(ball - _get_vector(state, PLAYER)) <= KICK_REACH
        ):
            return 0.0, False, False, ticks


@kernel
def observe(state: Floats, repair_kick_to: bool, out: Observations) -> None:
    for j in range(STEP_COUNT):
        out[j] = state[j]
    ball = _get_vector(state, BALL)
    displacement = ball - _get_vector(state, KEEPER)
    out[14], out[15] = (
        displacement.real / _compute_norm(displacement),
        displacement.imag / _compute_norm(displacement),
    )
    if displacement.real == 0:
        out[16] = -POST_Y if displacement.imag > 0 else POST_Y
    else:
        out[16] = clip(_compute_line_y(ball, displacement, GOAL_LINE_X), -POST_Y, 2 * POST_Y)


@kernel
def _steer_player(state: Floats, rng_state: RngState, target: complex) -> None:
    """Kick the ball if it is in reach; otherwise turn toward it or dash forward."""
    player, heading = _get_vector(state, PLAYER), state[PLAYER + HEADING]
    to_ball = _get_vector(state, BALL) - player
    heading_error = wrap_angle(cmath.phase(to_ball) - heading)
    if _compute_norm(to_ball) <= KICK_REACH:
        impulse = (1 - BALL_DECAY) * (target - player) - _get_vector(state, BALL + VELOCITY)
        efficiency = (
            1 - 0.25 * abs(heading_error) / math.pi - 0.25 * _compute_norm(to_ball) / KICK_REACH
        )
        power = efficiency * min(_compute_norm(impulse) / (KICK_POWER_RATE * efficiency), 100.0)
        _apply_impulse(state, rng_state, BALL, power, cmath.phase(impulse))
    elif abs(heading_error) >= math.pi / 8:
        state[PLAYER + HEADING] += heading_error / (
            1 + 5 * _compute_norm(_get_vector(state, PLAYER + VELOCITY))
        )
    else:
        _apply_impulse(state, rng_state, PLAYER, 10.0, heading)


@kernel
def _steer_keeper(state: Floats, rng_state: RngState) -> None:
    """Dash to the nearest point on a shot's line, or else to the ball's resting position."""
    ball, keeper = _get_vector(state, BALL), _get_vector(state, KEEPER)
    target, power = ball + _get_vector(state, BALL + VELOCITY) / (1 - BALL_DECAY), 8.0
    ball_path = target - ball
    is_oblique_shot = target.real > GOAL_LINE_X and ball_path.real != 0 and ball_path.imag != 0
    if (
        is_oblique_shot
        and abs(_compute_line_y(ball, ball_path, GOAL_LINE_X)) <= POST_Y + CATCH_REACH
    ):
        target, power = ball + ball_path * ((keeper - ball) / ball_path).real, 20.0
    state[KEEPER + HEADING] = cmath.phase(target - keeper)
    _apply_impulse(state, rng_state, KEEPER, power, state[KEEPER + HEADING])


@kernel
def _apply_impulse(
    state: Floats, rng_state: RngState, body: int, power: float, angle: float
) -> None:
    """Add a noisy impulse of `power` in direction `angle` to the velocity of `body`."""
    rate, noise, limit = (KICK_POWER_RATE, 0.05, 2.7) if body == BALL else (0.006, 0.1, 1.0)
    velocity = _get_vector(state, body + VELOCITY)
    impulse = (
        power * rate * _make_unit_vector((1 + sample_uniform(rng_state, -noise, noise)) * angle)
    )
    noise_bound = noise * _compute_norm(velocity)
    impulse += complex(
        sample_uniform(rng_state, -noise_bound, noise_bound),
        sample_uniform(rng_state, -noise_bound, noise_bound),
    )
    _set_vector(
        state, body + VELOCITY, _clip_vector(velocity + _clip_vector(impulse, limit), limit)
    )


@kernel
def _move_bodies(state: Floats) -> None:
    for body in (PLAYER, KEEPER, BALL):
        velocity = _get_vector(state, body + VELOCITY)
        _set_vector(state, body, _get_vector(state, body) + velocity)
        _set_vector(
            state, body + VELOCITY, velocity * (BALL_DECAY if body == BALL else PERSON_DECAY)
        )
    _resolve_collision(state, PLAYER, KEEPER, 2 * PERSON_RADIUS)
    _resolve_collision(state, PLAYER, BALL, PERSON_RADIUS + BALL_RADIUS)
    _resolve_collision(state, KEEPER, BALL, PERSON_RADIUS + BALL_RADIUS)


@kernel
def _resolve_collision(state: Floats, body: int, other_body: int, min_distance: float) -> None:
    displacement = _get_vector(state, body) - _get_vector(state, other_body)
    if _compute_norm(displacement) < min_distance:
        shift = (
            (min_distance - _compute_norm(displacement))
            / 2
            * _make_unit_vector(cmath.phase(displacement))
        )
        _set_vector(state, body, _get_vector(state, body) + shift)
        _set_vector(state, other_body, _get_vector(state, other_body) - shift)
        _set_vector(state, body + VELOCITY, -_get_vector(state, body + VELOCITY))
        _set_vector(state, other_body + VELOCITY, -_get_vector(state, other_body + VELOCITY))


@kernel
def _compute_goal_distance(ball: complex) -> float:
    if ball.real < GOAL_LINE_X:
        return _compute_norm(ball - complex(GOAL_LINE_X, clip(ball.imag, -POST_Y, POST_Y)))
    # The original measures a miss on either side from the upper post.
    return 0.0 if abs(ball.imag) <= POST_Y else abs(ball.imag - POST_Y)


@kernel
def _compute_line_y(point: complex, direction: complex, x: float) -> float:
    """Return y at `x` on the line through `point` along `direction`."""
    return point.imag + direction.imag / direction.real * (x - point.real)


@kernel
def _compute_norm(vector: complex) -> float:
    return math.sqrt(vector.real**2 + vector.imag**2)  # abs() is several times slower


@kernel
def _make_unit_vector(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))


@kernel
def _clip_vector(vector: complex, limit: float) -> complex:
    return complex(clip(vector.real, -limit, limit), clip(vector.imag, -limit, limit))


@kernel
def _get_vector(state: Floats, offset: int) -> complex:
    return complex(state[offset], state[offset + 1])


@kernel
def _set_vector(state: Floats, offset: int, vector: complex) -> None:
    state[offset], state[offset + 1] = vector.real, vector.imag
