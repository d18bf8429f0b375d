"""Saves figures as PNG and PDF files that are bitwise identical for equal data."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from qablate.archive import write_if_changed


class FigureSpec(NamedTuple):
    """A figure with its file name, and the title and caption that the report shows."""

    name: str  # the file name without its suffix; must be a valid path component
    title: str
    caption: str
    figure: Figure


def save_figure(spec: FigureSpec, directory: Path) -> list[Path]:
    """Write NAME.png and NAME.pdf to `directory`, and return their paths in that order."""
    figure = spec.figure
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    figure.set_layout_engine("none")  # the PDF reuses this layout, which is half of the draw time
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    png, pdf = io.BytesIO(), io.BytesIO()
    # RGB, because palette quantization merges the pale colors of different arms' bands.
    image.save(png, "png", dpi=(figure.dpi, figure.dpi))
    figure.savefig(
        pdf, format="pdf", metadata=dict.fromkeys(("CreationDate", "Creator", "Producer"))
    )
    paths = [directory / f"{spec.name}.{suffix}" for suffix in ("png", "pdf")]
    for path, content in zip(paths, (png, pdf), strict=True):
        write_if_changed(path, content.getvalue())
    return paths
