"""Writes rendered frames to a GIF with Pillow, or to an MP4 or WebM video with PyAV."""

import io
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageOps

from qablate.envs.base import Frame
from qablate.errors import InputError
from qablate.files import atomic_path

MAX_GIF_PIXELS = 10**9  # over all frames, since Pillow holds them all in memory while it writes
_MIN_GIF_FRAME_MILLISECONDS = 20  # browsers ignore shorter durations
_CODECS = {"mp4": "libx264", "webm": "libvpx-vp9"}


class VideoRecorder:
    """Collects frames, and writes them atomically in the format that the suffix of `path` names."""

    def __init__(self, path: Path) -> None:
        self._path, self._format = path, path.suffix.lower().removeprefix(".")
        if self._format not in ("gif", *_CODECS):
            raise InputError(f"--save must end in .gif, .mp4 or .webm, got {path}")
        self._png_frames: list[bytes] = []  # about 1% of the size of the arrays

    def add_frame(self, frame: Frame) -> None:
        """Append `frame`, a uint8 array of shape (height, width, 3)."""
        pixel_count = frame.shape[0] * frame.shape[1] * (len(self._png_frames) + 1)
        if self._format == "gif" and pixel_count > MAX_GIF_PIXELS:
            raise InputError(
                f"{self._path}: the frames exceed the GIF limit of {MAX_GIF_PIXELS:,} pixels; "
                "save a .mp4, or lower --episodes"
            )
        buffer = io.BytesIO()
        Image.fromarray(frame).save(buffer, "png", compress_level=1)
        self._png_frames.append(buffer.getvalue())

    def save(self, frame_rate: int) -> None:
        images = (Image.open(io.BytesIO(frame)) for frame in self._png_frames)
        with atomic_path(self._path) as temp_path:
            if self._format == "gif":
                _write_gif(temp_path, images, frame_rate)
            else:
                _write_video(temp_path, images, frame_rate, self._format)


def _write_gif(path: Path, images: Iterator[Image.Image], frame_rate: int) -> None:
    duration = max(_MIN_GIF_FRAME_MILLISECONDS, round(1000 / frame_rate))
    next(images).save(path, "gif", save_all=True, append_images=images, duration=duration, loop=0)


def _write_video(
    path: Path, images: Iterator[Image.Image], frame_rate: int, container_format: str
) -> None:
    import av  # here, so that load_policy does not load the codecs

    # FFmpeg would parse a path that contains a colon as a URL, so it gets a file object.
    with path.open("wb") as file, av.open(file, "w", container_format) as container:
        stream = container.add_stream(_CODECS[container_format], frame_rate)
        assert isinstance(stream, av.VideoStream)
        stream.cctx.pix_fmt = "yuv420p"  # required by most players; needs even dimensions
        for index, image in enumerate(images):
            padded = ImageOps.expand(image, (0, 0, image.width % 2, image.height % 2))
            if index == 0:
                stream.cctx.width, stream.cctx.height = padded.size
            container.mux(stream.encode(av.VideoFrame.from_image(padded)))
        container.mux(stream.encode(None))  # flush the encoder
