from pathlib import Path

import av
import numpy as np
import pytest

from qablate.errors import InputError
from qablate.experiments import video
from qablate.experiments.video import VideoRecorder

COLORS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]


@pytest.mark.parametrize("name", ["clip.mp4", "clip.WEBM", "seed:1/a b.mp4"])
def test_a_video_keeps_its_colors_and_frame_rate_and_pads_odd_dimensions(
    tmp_path, monkeypatch, name
):
    monkeypatch.chdir(tmp_path)
    recorder = VideoRecorder(Path(name))
    for color in COLORS:
        recorder.add_frame(np.full((33, 47, 3), color, np.uint8))
    recorder.save(frame_rate=2)
    with av.open(tmp_path / name) as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == [0, 0.5, 1]
    pixels = np.stack([frame.to_ndarray(format="rgb24") for frame in frames])
    assert pixels.shape == (3, 34, 48, 3)
    np.testing.assert_allclose(pixels[:, 8, 8].astype(int), COLORS, atol=10)


def test_an_unknown_suffix_is_rejected():
    with pytest.raises(InputError, match=r"must end in \.gif, \.mp4 or \.webm, got clip\.avi"):
        VideoRecorder(Path("clip.avi"))


def test_a_gif_past_the_pixel_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(video, "MAX_GIF_PIXELS", 100)
    recorder, frame = VideoRecorder(Path("clip.gif")), np.zeros((10, 10, 3), np.uint8)
    recorder.add_frame(frame)
    with pytest.raises(InputError, match="GIF limit of 100 pixels"):
        recorder.add_frame(frame)
