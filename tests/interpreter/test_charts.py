"""Figures drawn in a real sandbox, as the official client reads their chart data."""

import pytest
from e2b_code_interpreter import Sandbox

SETUP = """
import datetime as dt, warnings, zoneinfo
import matplotlib.pyplot as plt, numpy as np, pandas as pd, seaborn as sns
plt.rcParams.update({"figure.figsize": (4, 3), "figure.dpi": 30})
sales = pd.DataFrame({"north": [1, 2], "south": [3, -4]}, index=["Jan", "Feb"])
meals = pd.DataFrame({
    "day": ["Thu"] * 4 + ["Fri"] * 4,
    "time": ["lunch", "lunch", "dinner", "dinner"] * 2,
    "size": [1, 2] * 4,
    "bill": [1, 3, 5, 7, 2, 4, 10, 20],
})
scores = [1, 2, 3, 4, 5, 6, 7, 8, 100]
"""


@pytest.fixture(scope="module")
def run(interpreter):
    with Sandbox.create(**interpreter.options) as sandbox:
        context = sandbox.create_code_context()  # the warm kernel may hold older source

        def run(code, warning=""):
            execution = sandbox.run_code(code, context=context)
            assert execution.error is None, execution.error.traceback
            assert "".join(execution.logs.stderr) == warning
            return execution.results

        run(SETUP)
        yield run


@pytest.fixture
def draw(run):
    def draw(code):
        (result,) = run(f"{code}\nplt.show()")
        assert result.png
        return result.chart

    return draw


def series(chart):
    return {each.label: each.points for each in chart.elements}


def bars(chart):
    return [(each.group, each.label, each.value) for each in chart.elements]


def boxes(chart):
    return {
        x.label: (x.min, x.first_quartile, x.median, x.third_quartile, x.max, x.outliers)
        for x in chart.elements
    }


LINES = {
    "unlabelled, among guides": (
        "plt.plot([1, 2]); plt.axhline(1); plt.axvline(0); plt.axline((0, 0), slope=1); plt.grid()",
        {"Series 1": [(0, 1), (1, 2)]},
    ),
    "missing values": (
        "plt.plot(np.ma.masked_equal([1, np.nan, np.inf, 9, 5], 9), label='a')",
        {"a": [(0, 1), (4, 5)]},
    ),
    "named only by the legend": (
        "plt.plot([1]); plt.plot([2]); plt.legend(['a', 'b'])",
        {"a": [(0, 1)], "b": [(0, 2)]},
    ),
    "error bars": (
        "plt.errorbar([1, 2], [3, 4], yerr=1, capsize=3, label='a')",
        {"a": [(1, 3), (2, 4)]},
    ),
    "categories": ("plt.plot([1, 2], ['x', 'y'], label='a')", {"a": [(1, "x"), (2, "y")]}),
    "a time zone": (
        "zone = zoneinfo.ZoneInfo('Europe/Paris')\n"
        "plt.plot([dt.datetime(2024, m, 1, 9, tzinfo=zone) for m in (1, 7)], [1, 2], label='a')",
        {"a": [("2024-01-01T09:00:00+01:00", 1), ("2024-07-01T09:00:00+02:00", 2)]},
    ),
    "pandas, by name": (
        "pd.Series(range(6), index=list('abcdef'), name='n').plot()",
        {"n": [(name, n) for n, name in enumerate("abcdef")]},
    ),
    "pandas, by month": (
        "sales.north.set_axis(pd.period_range('2024-01', periods=2, freq='M')).plot()",
        {"north": [("2024-01-01T00:00:00", 1), ("2024-02-01T00:00:00", 2)]},
    ),
    "pandas, by week": (
        "sales.north.set_axis(pd.date_range('2024-01-07', periods=2, freq='W')).plot()",
        {"north": [("2024-01-07T00:00:00", 1), ("2024-01-14T00:00:00", 2)]},
    ),
    "pandas, by business day": (
        "sales.north.set_axis(pd.bdate_range('2024-01-05', periods=2)).plot()",
        {"north": [("2024-01-05T00:00:00", 1), ("2024-01-08T00:00:00", 2)]},
    ),
    "pandas, by quarter hour": (
        "sales.north.set_axis(pd.date_range('2024-01-05', periods=2, freq='15min')).plot()",
        {"north": [("2024-01-05T00:00:00", 1), ("2024-01-05T00:15:00", 2)]},
    ),
    "pandas, at odd times": (
        "sales.north.set_axis(pd.to_datetime(['2024-01-05 01:02', '2024-03-01 00:00'])).plot()",
        {"north": [("2024-01-05T01:02:00", 1), ("2024-03-01T00:00:00", 2)]},
    ),
    "seaborn": (
        "sns.lineplot(meals, x='size', y='bill', hue='day', errorbar='sd')",
        {"Thu": [(1, 3), (2, 5)], "Fri": [(1, 6), (2, 12)]},
    ),
    "seaborn, with intervals": (
        "sns.pointplot(meals, x='day', y='bill', errorbar='sd', capsize=0.2)",
        {"Series 1": [("Thu", 4), ("Fri", 9)]},
    ),
}


@pytest.mark.parametrize(("code", "expected"), LINES.values(), ids=LINES)
def test_lines_give_their_points(draw, code, expected):
    chart = draw(code)
    assert (chart.type, series(chart)) == ("line", expected)


SCATTERS = {
    "with a colour bar": (
        "plt.colorbar(plt.scatter([1, 2, np.nan], [3, 4, 5], c=[1, 2, 3]))",
        {"Series 1": [(1, 3), (2, 4)]},
    ),
    "markers, with a fitted line": (
        "plt.plot([1, 2], [3, 4], 'o', label='seen'); plt.plot([0, 3], [2, 5], label='fit')",
        {"seen": [(1, 3), (2, 4)], "fit": [(0, 2), (3, 5)]},
    ),
    "seaborn": (
        "sns.scatterplot(meals[:4], x='size', y='bill', hue='time')",
        {"lunch": [(1, 1), (2, 3)], "dinner": [(1, 5), (2, 7)]},
    ),
}


@pytest.mark.parametrize(("code", "expected"), SCATTERS.values(), ids=SCATTERS)
def test_scatters_give_their_points(draw, code, expected):
    chart = draw(code)
    assert (chart.type, series(chart)) == ("scatter", expected)


def test_axes_give_their_captions_scales_and_ticks(draw):
    chart = draw(
        "plt.semilogy([dt.date(2024, 1, 1), dt.date(2024, 1, 9)], [1, 100])\n"
        "plt.xticks([dt.date(2024, 1, 5)], ['Friday'])\n"
        "plt.xlabel('Time (UTC)'); plt.ylabel('f(x) [m/s]'); plt.title('Speed', loc='left')"
    )
    assert (chart.title, chart.x_label, chart.y_label) == ("Speed", "Time (UTC)", "f(x) [m/s]")
    assert (chart.x_unit, chart.y_unit) == ("UTC", "m/s")
    assert (chart.x_scale, chart.y_scale) == ("datetime", "log")
    assert (chart.x_ticks, chart.x_tick_labels) == (["2024-01-05T00:00:00"], ["Friday"])
    assert (chart.y_ticks, chart.y_tick_labels) == ([1, 10, 100], ["10^0", "10^1", "10^2"])


SALES = [("north", "Jan", 1), ("north", "Feb", 2), ("south", "Jan", 3), ("south", "Feb", -4)]
BARS = {
    "error bars and a gap": (
        "plt.bar(['a', 'b', 'c'], [1, np.nan, -2], yerr=0.5, capsize=3, label='n')",
        [("n", "a", 1), ("n", "c", -2)],
    ),
    "grouped": (
        "for i, c in enumerate(sales): plt.bar(np.arange(2) + i * 0.3, sales[c], 0.3, label=c)\n"
        "plt.xticks([0, 1], sales.index)",
        SALES,
    ),
    "grouped around numbers": (
        "for i in (-1, 1): plt.bar(np.array([2023, 2024]) + i / 5, [i, 2], 0.4, label=str(i))",
        [("-1", "2023", -1), ("-1", "2024", 2), ("1", "2023", 1), ("1", "2024", 2)],
    ),
    "fewer ticks than bars": (
        "plt.bar([0, 1, 2], [4, 5, 6], label='n'); plt.xticks([0], ['first'])",
        [("n", "first", 4), ("n", "1", 5), ("n", "2", 6)],
    ),
    "dates": (
        "plt.bar([dt.date(2024, 1, 1), dt.date(2024, 2, 1)], [1, 2], 20, label='n')",
        [("n", "2024-01-01T00:00:00", 1), ("n", "2024-02-01T00:00:00", 2)],
    ),
    "histogram": (
        "plt.hist([0, 0.1, 0.6], bins=2, label='n')",
        [("n", "0 to 0.3", 2), ("n", "0.3 to 0.6", 1)],
    ),
    "pandas": ("sales.plot.bar()", SALES),
    "pandas, stacked sideways": ("sales.plot.barh(stacked=True)", SALES),
    "pandas, histogram": (
        "meals.bill.plot.hist(bins=[0, 5, 20])",
        [("bill", "0 to 5", 4), ("bill", "5 to 20", 4)],
    ),
    "seaborn, one bar missing": (
        "sns.barplot(meals[2:], x='day', y='bill', hue='time', errorbar='sd', capsize=0.1)",
        [("dinner", "Thu", 6), ("dinner", "Fri", 15), ("lunch", "Fri", 3)],
    ),
}


@pytest.mark.parametrize(("code", "expected"), BARS.values(), ids=BARS)
def test_bars_give_their_own_lengths(draw, code, expected):
    chart = draw(code)
    assert (chart.type, bars(chart)) == ("bar", expected)


def test_x_captions_the_names_of_horizontal_bars(draw):
    chart = draw("plt.barh(['a'], [3]); plt.xlabel('Mass (kg)'); plt.ylabel('Part')")
    assert (chart.x_label, chart.y_label, chart.y_unit) == ("Part", "Mass (kg)", "kg")
    assert bars(chart) == [("Series 1", "a", 3)]


@pytest.mark.parametrize(
    "code",
    [
        "plt.pie([1, 2], labels=['Jan', 'Feb'], autopct='%d', shadow=True, counterclock=False)",
        "plt.pie([1, 2], wedgeprops={'width': 0.3}); plt.legend(['Jan', 'Feb'])",
        "sales.north.plot.pie()",
    ],
)
def test_pies_give_their_angles(draw, code):
    slices = [(each.label, each.angle, each.radius) for each in draw(code).elements]
    assert slices == [("Jan", 120, 1), ("Feb", 240, 1)]


BOXES = {
    "notched, with means": (
        "plt.boxplot([scores, [], [2, 2]], notch=True, showmeans=True)",
        {"1": (1, 3, 5, 7, 8, [100]), "3": (2, 2, 2, 2, 2, [])},
    ),
    "bare": (
        "plt.boxplot(scores, showcaps=False, showbox=False, showfliers=False, showmeans=True)",
        {"1": (1, 3, 5, 7, 8, [])},
    ),
    "pandas": ("pd.DataFrame({'a': scores}).plot.box()", {"a": (1, 3, 5, 7, 8, [100])}),
    "seaborn, sideways": (
        "with warnings.catch_warnings():  # seaborn passes matplotlib a deprecated argument\n"
        "    warnings.simplefilter('ignore')\n"
        "    sns.boxplot(meals[:4], y='day', x='bill', hue='time')",
        {"Thu, lunch": (1, 1.5, 2, 2.5, 3, []), "Thu, dinner": (5, 5.5, 6, 6.5, 7, [])},
    ),
}


@pytest.mark.parametrize(("code", "expected"), BOXES.values(), ids=BOXES)
def test_boxes_give_their_five_numbers_and_outliers(draw, code, expected):
    assert boxes(draw(code)) == expected


@pytest.mark.parametrize(
    "code",
    [
        "plt.imshow([[1, 2]]); plt.plot([0, 1], [0, 0])",
        "plt.polar([0, 1], [1, 2])",
        "plt.subplot(projection='3d').plot([0, 1], [0, 1], [0, 1])",
        "plt.gca().add_artist(plt.Circle((0, 0), 1))",
        "sns.heatmap(sales)",
        "sns.violinplot(meals, x='day', y='bill')",
    ],
)
def test_other_kinds_are_unknown(draw, code):
    chart = draw(f"{code}; plt.title('Other')")
    assert (chart.type, chart.title, chart.elements) == ("unknown", "Other", [])


def test_empty_axes_are_no_chart(draw):
    assert draw("plt.subplots()") is None


def test_several_axes_are_a_superchart_of_those_in_use(draw):
    chart = draw(
        "figure, (a, b, hidden, empty) = plt.subplots(1, 4); figure.suptitle('All')\n"
        "a.plot([1]); a.set_title('A'); b.bar(['x'], [1]); hidden.plot([1]); hidden.set_visible(0)"
    )
    assert (chart.type, chart.title) == ("superchart", "All")
    assert [(each.type, each.title) for each in chart.elements] == [("line", "A"), ("bar", None)]


def test_twin_axes_share_a_title_and_an_axis(draw):
    chart = draw(
        "plt.bar(['a', 'b'], [1, 2]); plt.title('Both'); plt.xlabel('Shop'); plt.ylabel('Sold')\n"
        "plt.twinx().plot(['a', 'b'], [30, 40], label='share'); plt.ylabel('Share (%)')"
    )
    left, right = chart.elements
    assert (chart.title, left.y_label, right.y_unit, right.x_label) == ("Both", "Sold", "%", "Shop")
    assert series(right) == {"share": [("a", 30), ("b", 40)]}


def test_a_figure_gives_at_most_100_000_points(run, draw):
    assert len(draw("plt.plot(range(100_000))").elements[0].points) == 100_000
    cut = "[sandlot: a chart's data was cut, because it has too many points]\n"
    (result,) = run("plt.plot(range(100_000)); plt.plot([1]); plt.show()", warning=cut)
    assert (result.chart.type, result.chart.elements) == ("line", [])
