"""The colors, markers and fonts of figures."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.font_manager import fontManager, get_font
from matplotlib.text import Text
from matplotlib.typing import LineStyleType

from qablate.analysis.plotting.options import matches_figure
from qablate.analysis.plotting.presentation import Presentation
from qablate.manifest.figure_options import AxesOptions

# The Okabe-Ito palette without its low-contrast yellow, then three of Paul Tol's muted colors.
COLORS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"),
    *("#56B4E9", "#333333", "#882255", "#999933", "#332288"),
)
REFERENCE_LINE_COLOR = "#888888"
MARKERS = "osD^vP<X>h*"
LINE_STYLES: tuple[LineStyleType, ...] = ("-", "--", ":", "-.")
CJK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC"),
    *("WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("PingFang SC", "Hiragino Sans GB", "Microsoft YaHei", "Arial Unicode MS"),
)


@dataclass(frozen=True)
class PlotStyle(Presentation):
    """Assigns colors and markers by an arm's index in the manifest, so that all figures agree."""

    width: str | None = None  # "single" or "double"; None selects by the panel count
    axes: Sequence[Axes] | None = None  # the caller's axes, instead of a new figure
    arguments: AxesOptions = field(default_factory=AxesOptions)  # override `options`

    def get_color(self, arm: str) -> str:
        return self._colors[arm]

    def get_marker(self, arm: str) -> str:
        return MARKERS[self._arms.index(arm) % len(MARKERS)]

    def get_line_kwargs(self, arm: str) -> dict[str, Any]:
        """Return the `Line2D` properties of `arm`, with markers if there are over four arms."""
        kwargs = {"color": self.get_color(arm), "label": self.get_name(arm)}
        if self.is_scripted(arm):
            return {**kwargs, "linestyle": (0, (5, 2)), "linewidth": 1}
        return {
            **kwargs,
            "linestyle": LINE_STYLES[self._arms.index(arm) // len(COLORS) % len(LINE_STYLES)],
            "marker": self.get_marker(arm) if len(self._arms) > 4 else "",
            "markersize": 3,
        }

    def get_axes_options(self, figure_name: str) -> AxesOptions:
        """Merge the options that apply to the figure, from the least to the most specific."""
        main_figure = f"curve-eval_return-by-{self.manifest.budget.unit.removesuffix('s')}"
        options = AxesOptions(legend=self.options.legend)
        if figure_name == main_figure:
            options = options.merge(self.options)
        for prefix in sorted(self.options.per_figure, key=len):
            if matches_figure(prefix, figure_name):
                options = options.merge(self.options.per_figure[prefix])
        return options.merge(self.arguments)

    @cached_property
    def _arms(self) -> list[str]:
        return [arm.name for arm in self.manifest.arms]

    @cached_property
    def _colors(self) -> dict[str, str]:
        """An arm whose default color the user gave to another arm takes an unused one."""
        colors = dict(zip(self._arms, itertools.cycle(COLORS))) | self.options.colors
        reserved = {to_hex(color) for color in self.options.colors.values()}
        used = {to_hex(color) for color in colors.values()}
        unused = (color for color in COLORS if to_hex(color) not in used)
        for arm, color in colors.items():
            if arm not in self.options.colors and to_hex(color) in reserved:
                colors[arm] = next(unused, color)
        return colors


@contextmanager
def use_paper_style() -> Iterator[None]:
    """Replace the user's rcParams with paper.mplstyle. Create and save figures in this block."""
    style_path = Path(__file__).with_name("paper.mplstyle")
    styles = ["default", style_path, {"font.family": _find_font_families()}]
    with matplotlib.style.context(styles), warnings.catch_warnings():  # type: ignore[arg-type]
        # Callers report these once, with find_missing_glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def render_literally(text: Text) -> None:
    """Disable mathtext and TeX for `text`, which was created outside `use_paper_style`."""
    if set(text.get_text()) & set("\\$_%&#{}^~<>|"):
        text.set(parse_math=False, usetex=False)
    if not text.get_text().isascii():
        text.set(usetex=False, fontfamily=[*text.get_fontfamily(), *_find_font_families()])


def find_missing_glyphs(text: str) -> str:
    """Return the characters of `text` that none of the selected fonts contains."""
    fonts = [get_font(fontManager.findfont(family)) for family in _find_font_families()]
    return "".join(
        character
        for character in sorted(set(text))
        if character != "\n" and not any(font.get_char_index(ord(character)) for font in fonts)
    )


@cache
def _find_font_families() -> list[str]:
    """Return DejaVu Sans, followed by the first installed font of CJK_FONTS, if any."""
    installed = {font.name for font in fontManager.ttflist}
    return ["DejaVu Sans", *[family for family in CJK_FONTS if family in installed][:1]]
