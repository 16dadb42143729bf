"""One self-contained page: no script, and nothing loaded from anywhere."""

import importlib.resources
import importlib.util
import math
from dataclasses import dataclass

from opcheck.errors import MissingExtraError
from opcheck.plurals import counted
from opcheck.render import wording
from opcheck.render.grids import Grid, Scale, grid, stands_out
from opcheck.report import Bars, Lines, Matrix, Report, Table

if not all(map(importlib.util.find_spec, ("jinja2", "matplotlib"))):
    raise MissingExtraError("the HTML report", "html")


@dataclass(frozen=True)
class _Bar:
    """Positions along the axis, in percent."""

    end: float
    interval: tuple[float, float] | None
    reference: float | None
    stands_out: bool


@dataclass(frozen=True)
class _Figure:
    table: Table
    grid: Grid
    bars: tuple[_Bar, ...] = ()
    axis: str = ""
    plot: str = ""
    """SVG."""
    series: tuple[str, ...] = ()

    @property
    def is_matrix(self) -> bool:
        return isinstance(self.table.chart, Matrix)


def render(report: Report) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["line"] = wording.visible
    environment.filters["lines"] = lambda text: "\n".join(wording.visible_lines(text))
    folder = importlib.resources.files(__name__)
    page = environment.from_string((folder / "page.html").read_text("utf-8"))
    figures = [_figure(table, index) for index, table in enumerate(wording.measurements(report))]
    style = (folder / "page.css").read_text("utf-8")
    return (
        page.render(
            report=report, wording=wording, counted=counted, figures=figures, style=style
        ).strip()
        + "\n"
    )


def _figure(table: Table, index: int) -> _Figure:
    cells = grid(table)
    if isinstance(table.chart, Bars):
        return _bar_figure(table, table.chart, cells)
    if isinstance(table.chart, Lines):
        from opcheck.render.html.plots import plot

        svg, series = plot(table.rows, table.chart, name=f"plot{index}")
        return _Figure(table, cells, plot=svg, series=series)
    return _Figure(table, cells)


def _bar_figure(table: Table, chart: Bars, cells: Grid) -> _Figure:
    highs = [wording.number(row.get(chart.high or "")) for row in table.rows]
    scale = Scale.of(table.rows, chart)
    # Room for the intervals, but a wild one must not shrink every bar.
    widest = max((high for high in highs if high and math.isfinite(high)), default=0)
    scale = Scale(scale.start, min(max(scale.end, widest), 1.25 * scale.end), scale.logarithmic)
    reference = None if chart.reference is None else round(100 * scale.share(chart.reference), 2)
    bars = []
    for row in table.rows:
        end, low, high = (
            round(100 * scale.share(row.get(column or "")), 2)
            for column in (chart.value, chart.low, chart.high)
        )
        known = row.get(chart.high or "") is not None
        bars.append(_Bar(end, (low, high) if known else None, reference, stands_out(row, chart)))
    return _Figure(table, cells, tuple(bars), axis="log scale" if scale.logarithmic else "")
