"""The headline as an SVG. It has a background of its own, so it reads the same on a dark page."""

import math
from typing import NamedTuple
from xml.sax.saxutils import escape

from benchmarks import headline

TITLE = "plugrad's time over a peer's: below 1 it is faster, above 1 slower"
WIDTH, MARGIN, ROW, BAR = 830, 20, 24, 14
LEFT, RIGHT = 300, 700  # where the axis starts and ends; the figures stand to the right of it
WIN, LOSS, INK, FAINT, RULE = "#8fbce6", "#f2a45c", "#1f2328", "#59636e", "#d8dee4"
WINNING_DOT, LOSING_DOT = "#174f86", "#b3440b"


def _element(tag, content="", **attributes):
    rounded = {key: f"{x:.1f}" if isinstance(x, float) else x for key, x in attributes.items()}
    settings = "".join(f' {key.replace("_", "-")}="{x}"' for key, x in rounded.items())
    return f"<{tag}{settings}>{content}</{tag}>" if content else f"<{tag}{settings}/>"


def _text(x, y, words, **style):
    """`y` is the middle of the line."""
    return _element("text", escape(words), x=x, y=y + 4, **style)


class _Bar(NamedTuple):
    title: str
    ratio: float
    dots: list[float]
    aside: str
    subtitle: str = ""

    @property
    def height(self):
        return ROW + 12 * bool(self.subtitle)


class _Drawing:
    """Adds lines of the chart from the top down."""

    def __init__(self, largest):
        self.step = 0.25 * 2 ** max(0, math.ceil(math.log2(largest / 2)))
        self.ticks = math.ceil(max(largest, 1.1) / self.step)
        self.elements, self.y = [], MARGIN + 6

    def x(self, ratio):
        return LEFT + (RIGHT - LEFT) * ratio / (self.ticks * self.step)

    def line(self, words, **style):
        self.elements.append(_text(MARGIN, self.y, words, **style))
        self.y += 18

    def group(self, title, legend, bars):
        self.y += 14
        self.line(title, font_weight="bold")
        self.line(legend, fill=FAINT, font_size=12)
        top, height = self.y - 6, sum(bar.height for bar in bars)
        for ratio in (tick * self.step for tick in range(self.ticks + 1)):
            x, style = self.x(ratio), {"fill": FAINT, "font_size": 11, "text_anchor": "middle"}
            self.elements.append(_element("path", d=f"M{x:.1f} {top}v{height}", stroke=RULE))
            self.elements.append(_text(x, top + height + 10, f"{ratio:g}", **style))
        self.y = top
        for bar in bars:
            self._bar(bar, self.y + ROW // 2)
            self.y += bar.height
        self.elements.append(_element("path", d=f"M{self.x(1):.1f} {top}v{height}", stroke=INK))
        self.y += 30

    def _dot(self, ratio, y):
        colour = LOSING_DOT if ratio > 1 else WINNING_DOT
        return _element("circle", cx=self.x(ratio), cy=y, r=3, fill=colour)

    def _bar(self, bar, y):
        width, colour = self.x(bar.ratio) - LEFT, LOSS if bar.ratio > 1 else WIN
        self.elements += [
            _text(MARGIN, y, bar.title),
            _element("rect", x=LEFT, y=y - BAR // 2, width=width, height=BAR, fill=colour),
            *(self._dot(ratio, y) for ratio in bar.dots),
            _text(RIGHT + 12, y, f"{bar.ratio:.2f}", font_weight="bold"),
            _text(RIGHT + 48, y, bar.aside, fill=FAINT, font_size=11),
        ]
        if bar.subtitle:
            self.elements.append(_text(MARGIN, y + 14, bar.subtitle, fill=FAINT, font_size=11))


def svg(results):
    """The chart, or None if nothing of the headline was measured."""
    jobs, families = headline.jobs(results), headline.families(results)
    ratios = [x for job in jobs for x in (job.time, job.empty_cache)]
    ratios += [x for family in families for x in family.ratios]
    if not ratios:
        return None
    drawing = _Drawing(max(ratios))
    drawing.line(TITLE, font_size=15, font_weight="bold")
    if jobs:
        legend = (
            "A new process, tracing and compiling included. Dot: with an empty cache of kernels."
        )
        bars = [_Bar(x.title, x.time, [x.empty_cache], f"empty {x.empty_cache:.2f}") for x in jobs]
        drawing.group("Whole jobs, over PyTorch eager", legend, bars)
    if families:
        legend = "Bar: the geometric mean. Dots: each workload."
        bars = [
            _Bar(x.title, x.mean, x.ratios, f"worst {max(x.ratios):.2f}", x.peers) for x in families
        ]
        drawing.group("Repeated steps under jit, over the fastest peer", legend, bars)
    drawing.line(f"Measured on {results['machine']}.", fill=FAINT, font_size=12)
    height = drawing.y + 4
    background = _element("rect", width=WIDTH, height=height, rx=8, fill="#fff")
    content = "\n".join(["", _element("title", escape(TITLE)), background, *drawing.elements, ""])
    style = {
        "font_family": "Helvetica, Arial, DejaVu Sans, sans-serif",
        "font_size": 13,
        "fill": INK,
    }
    frame = {"width": WIDTH, "height": height, "viewBox": f"0 0 {WIDTH} {height}"}
    return _element("svg", content, xmlns="http://www.w3.org/2000/svg", **frame, **style) + "\n"
