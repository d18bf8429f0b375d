"""Edge offloading: a device runs each job itself, or sends it to one of two servers."""

import gymnasium
import numpy as np
from gymnasium import spaces

CYCLES_PER_MEGABIT = 0.5  # gigacycles
SERVER_GHZ = np.array([4.0, 8.0])  # the near server is slow, and the far one is fast
MEAN_GAINS = np.array([30.0, 6.0])  # signal-to-noise ratio per watt
BANDWIDTH_MHZ = 3.0
MAX_SERVER_BACKLOG = 1.0  # seconds; a server with more rejects jobs
MAX_BACKLOG = 3.0


def compute_upload_seconds(megabits, gain, watts):
    return megabits / (BANDWIDTH_MHZ * np.log2(1 + gain * watts))


class Offloading(gymnasium.Env):
    """One step is one job. The reward is minus its latency in seconds and its energy in joules."""

    # The job's size, the gain of both links, and the backlog of the device and of both servers.
    observation_space = spaces.Box(0, np.float32([2, 45, 9, *[MAX_BACKLOG] * 3]))
    # The job's destination, then the CPU frequency in GHz and the transmit power in watts.
    action_space = spaces.Tuple(
        [spaces.Discrete(3), spaces.Box(np.float32([0.3, 0.1]), np.float32([2, 2]))]
    )
    action_names = ("local", "near", "far")
    independent_episodes = True

    def __init__(self, load=1.0):
        self.mean_interval = 0.25 / load  # seconds between jobs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.backlogs = np.zeros(3)
        return self._receive_job()

    def step(self, action):
        destination, (frequency, watts) = action
        gigacycles = self.megabits * CYCLES_PER_MEGABIT
        if destination == 0:
            upload_seconds, energy = 0.0, 0.3 * gigacycles * frequency**2
        else:
            frequency = SERVER_GHZ[destination - 1]
            gain = self.gains[destination - 1]
            upload_seconds = compute_upload_seconds(self.megabits, gain, watts)
            energy = watts * upload_seconds
        self.backlogs[destination] += gigacycles / frequency
        latency = upload_seconds + self.backlogs[destination]

        interval = self.np_random.exponential(self.mean_interval)
        self.backlogs = np.clip(self.backlogs - interval, 0, MAX_BACKLOG)
        observation, info = self._receive_job()
        info |= {"latency": latency, "energy": energy}
        return observation, -(latency + energy), False, False, info

    def _receive_job(self):
        self.megabits = self.np_random.uniform(0.5, 2)
        is_connected = self.np_random.random(2) > 0.3
        self.gains = MEAN_GAINS * self.np_random.uniform(0.5, 1.5, 2) * is_connected
        is_available = is_connected & (self.backlogs[1:] < MAX_SERVER_BACKLOG)
        observation = np.float32([self.megabits, *self.gains, *self.backlogs])
        return observation, {"action_mask": np.array([True, *is_available])}


class Deadline(gymnasium.Wrapper):
    """Penalizes each job whose latency exceeds `seconds`."""

    independent_episodes = True

    def __init__(self, env, seconds):
        super().__init__(env)
        self.seconds = seconds

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        is_late = info["latency"] > self.seconds
        return observation, reward - is_late, terminated, truncated, info | {"late": is_late}


def select_fastest(observation, info):
    """Send the job to the available destination with the lowest latency, at full power."""
    megabits, gains, backlogs = observation[0], observation[1:3], observation[3:]
    latencies = backlogs + megabits * CYCLES_PER_MEGABIT / np.array([2.0, *SERVER_GHZ])
    latencies[1:] += compute_upload_seconds(megabits, gains.clip(1e-3), 2.0)
    destination = np.where(info["action_mask"], latencies, np.inf).argmin()
    return destination, np.float32([2, 2])


gymnasium.register("Offloading-v0", Offloading, max_episode_steps=50)
