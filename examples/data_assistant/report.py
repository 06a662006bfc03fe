"""The monthly table and its chart, made in the sandbox."""

import matplotlib.pyplot as plt
import pandas as pd

pd.set_option("display.float_format", "{:.2f}".format)  # or a large total shows as 1.234568e+08


def by_month(sales):
    """A month with no sales has a row too, so that the chart shows the gap."""
    months = pd.period_range(sales.month.min(), sales.month.max())
    totals = sales.groupby("month").amount.agg(orders="count", revenue="sum")
    return totals.reindex(months, fill_value=0).round(2)


def draw(monthly, currency):
    names = monthly.index.strftime("%b\n%Y")
    best = monthly.revenue == monthly.revenue.max()
    _, axes = plt.subplots(figsize=(9, 4.5), dpi=150, layout="constrained")
    bars = axes.bar(
        names, monthly.revenue, 0.7, color=best.map({True: "#1d4e89", False: "#8fb3d9"})
    )
    if len(bars) <= 14:  # more labels would overlap
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, color="#333333")
    axes.set_xticks(names[:: len(names) // 15 + 1])
    axes.set_title("Revenue by month", loc="left", fontsize=15, fontweight="bold", pad=14)
    axes.set_ylabel(f"Revenue ({currency})" if currency else "Revenue")
    axes.yaxis.set_major_formatter("{x:,g}" if monthly.revenue.max() < 10 else "{x:,.0f}")
    axes.margins(y=0.1)
    axes.grid(axis="y", color="#e6e6e6")
    axes.set_axisbelow(True)
    axes.tick_params(length=0, pad=6)
    axes.spines[["top", "right", "left"]].set_visible(False)
    plt.show()
