"""Platform (Masson, Ranchod and Konidaris 2016), as used by Bester, James and Konidaris (2019).

A player runs, hops and leaps over three platforms, past two enemies. The reward is its progress,
1 for the whole course. A box's position is its lower left corner.
"""

from qablate.envs.base import Frame
from qablate.envs.simulators.base import Outcome, Simulator, clip, create_task
from qablate.envs.simulators.rendering import AGENT_COLOR, OPPONENT_COLOR, SCENERY_COLOR, Canvas
from qablate.kernel import kernel
from qablate.rng import RngState, sample_normal
from qablate.task import Floats, Observations, Task

RUN, HOP, LEAP = range(3)
# Indices in the state.
X, Y, VX, VY, ENEMY_1, ENEMY_1_SPEED, ENEMY_2, ENEMY_2_SPEED = range(8)

LEFT_EDGES = (0.0, 475.0, 985.0)
WIDTHS = (250.0, 275.0, 50.0)
GAPS = (225.0, 235.0, 0.0)
COURSE_LENGTH, GROUND_Y = 1035.0, 40.0
BODY_WIDTH, BODY_HEIGHT = 20.0, 30.0
DT, GRAVITY, NOISE_SCALE = 0.05, 9.8, 0.025
MAX_SPEED, MAX_GROUND_SPEED, ENEMY_SPEED = 100.0, 70.0, 30.0
RUN_TICKS = 20


class Platform(Simulator):
    dynamics = __name__
    state_size = 8
    reports_success = True
    step_seconds = 3e-6
    learner_episode_steps = 7
    frames_per_second = 2

    def task(self) -> Task:
        return create_task(
            [(0, 1)] * 9, [[(0, 30)], [(0, 720)], [(0, 430)]], ["run", "hop", "leap"]
        )

    def draw(self, state: Floats) -> Frame:
        canvas = Canvas((-15, -10), (COURSE_LENGTH + 35, 200))
        for left, width in zip(LEFT_EDGES, WIDTHS, strict=True):
            canvas.box((left, 0), width, GROUND_Y, SCENERY_COLOR)
        for enemy in (ENEMY_1, ENEMY_2):
            canvas.box((state[enemy], GROUND_Y), BODY_WIDTH, BODY_HEIGHT, OPPONENT_COLOR)
        canvas.box((state[X], state[Y]), BODY_WIDTH, BODY_HEIGHT, AGENT_COLOR)
        return canvas.frame()


@kernel
def begin(state: Floats, constants: int, rng_state: RngState) -> None:
    state[X], state[Y], state[VX], state[VY] = 0.0, GROUND_Y, 0.0, 0.0
    state[ENEMY_1], state[ENEMY_2] = _get_patrol_bounds(0)[1], _get_patrol_bounds(1)[1]
    state[ENEMY_1_SPEED] = state[ENEMY_2_SPEED] = -ENEMY_SPEED


@kernel
def advance(
    state: Floats, constants: int, rng_state: RngState, action_index: int, parameters: Floats
) -> Outcome:
    x, y, vx, vy = state[X], state[Y], state[VX], state[VY]
    is_grounded, ticks = _is_grounded(x, y), 0
    while True:
        ax, ay = (
            _compute_acceleration(rng_state, action_index, parameters[0], vx)
            if is_grounded
            else (0.0, -GRAVITY)
        )
        vx = vx + clip(ax, -600.0, 600.0) * DT - abs(NOISE_SCALE * sample_normal(rng_state))
        vx = clip(vx, 0.0, MAX_GROUND_SPEED if is_grounded else MAX_SPEED)
        vy = clip(vy + clip(ay, -4000.0, 4000.0) * DT, -200.0, 200.0)
        _move_enemy(state, _get_active_enemy(x), sample_normal(rng_state))
        x, y, vx = clip(x + vx * DT, 0.0, COURSE_LENGTH), y + vy * DT, vx * 0.99
        if y < GROUND_Y:
            x, y, vx, vy = _resolve_collision(x, y, vx, vy)
        is_grounded, ticks = _is_grounded(x, y), ticks + 1
        terminated = y < GROUND_Y or x >= COURSE_LENGTH or _is_touching_enemy(state, x, y)
        if terminated or (ticks == RUN_TICKS if action_index == RUN else is_grounded):
            break
    reward = (x - state[X]) / COURSE_LENGTH
    state[X], state[Y], state[VX], state[VY] = x, y, vx, vy
    return reward, terminated, x >= COURSE_LENGTH, ticks


@kernel
def observe(state: Floats, constants: int, out: Observations) -> None:
    x = state[X]
    enemy = ENEMY_1 + 2 * _get_active_enemy(x)
    platform = int(x >= LEFT_EDGES[1]) + int(x >= LEFT_EDGES[2])
    out[0] = (x + BODY_WIDTH) / (COURSE_LENGTH + BODY_WIDTH)
    out[1] = state[VX] / MAX_SPEED
    out[2] = state[enemy] / COURSE_LENGTH
    out[3] = (state[enemy + 1] + ENEMY_SPEED) / (2 * ENEMY_SPEED)
    out[4] = WIDTHS[platform] / max(WIDTHS)
    out[5] = WIDTHS[platform + 1] / max(WIDTHS) if platform < 2 else 0.0
    out[6] = GAPS[platform] / max(GAPS)
    out[7] = LEFT_EDGES[platform] / COURSE_LENGTH
    out[8] = 0.0  # the height difference to the next platform; all are level


@kernel
def _compute_acceleration(
    rng_state: RngState, action_index: int, parameter: float, vx: float
) -> tuple[float, float]:
    """Return the acceleration (ax, ay) of a player on the ground."""
    if action_index == RUN:
        return parameter / DT, 0.0
    lift = 35.0 if action_index == HOP else 25.0
    flight_time = 2 * lift / GRAVITY + 1
    thrust = clip(parameter / flight_time - vx, -600.0, 200.0 - lift)
    ax = (thrust - abs(sample_normal(rng_state))) / DT
    return ax, (lift - abs(sample_normal(rng_state))) / DT


@kernel
def _get_active_enemy(x: float) -> int:
    return int(x > LEFT_EDGES[1])


@kernel
def _get_patrol_bounds(enemy: int) -> tuple[float, float]:
    return LEFT_EDGES[enemy], LEFT_EDGES[enemy] + WIDTHS[enemy] - BODY_WIDTH


@kernel
def _move_enemy(state: Floats, enemy: int, noise: float) -> None:
    offset = ENEMY_1 + 2 * enemy
    low, high = _get_patrol_bounds(enemy)
    speed = state[offset + 1] if low < state[offset] < high else -state[offset + 1]
    speed = clip(speed + NOISE_SCALE * noise, -ENEMY_SPEED, ENEMY_SPEED)
    state[offset], state[offset + 1] = clip(state[offset] + speed * DT, low, high), speed


@kernel
def _resolve_collision(
    x: float, y: float, vx: float, vy: float
) -> tuple[float, float, float, float]:
    """Move the player out of a platform along the axis of least penetration."""
    for platform in range(3):
        left, right = LEFT_EDGES[platform], LEFT_EDGES[platform] + WIDTHS[platform]
        if not (left - BODY_WIDTH < x < right and -BODY_HEIGHT < y < GROUND_Y):
            continue
        free_x = left - BODY_WIDTH if x < left else right if x > right - BODY_WIDTH else x
        free_y = -BODY_HEIGHT if y < 0 else GROUND_Y if y > GROUND_Y - BODY_HEIGHT else y
        if free_x != x and (free_y == y or abs(x - free_x) < abs(y - free_y)):
            return free_x, y, 0.0, vy
        return x, free_y, 0.0, 0.0
    return x, y, vx, vy


@kernel
def _is_grounded(x: float, y: float) -> bool:
    if y == GROUND_Y:  # an exact comparison: landing assigns it, and running adds 0
        for platform in range(3):
            if -BODY_WIDTH <= x - LEFT_EDGES[platform] <= WIDTHS[platform]:
                return True
    return False


@kernel
def _is_touching_enemy(state: Floats, x: float, y: float) -> bool:
    return GROUND_Y - BODY_HEIGHT < y < GROUND_Y + BODY_HEIGHT and (
        state[ENEMY_1] - BODY_WIDTH < x < state[ENEMY_1] + BODY_WIDTH
        or state[ENEMY_2] - BODY_WIDTH < x < state[ENEMY_2] + BODY_WIDTH
    )
