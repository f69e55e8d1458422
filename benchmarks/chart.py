"""The README's chart."""

COLOURS = ["#9ecae1", "#08519c", "#fdae6b", "#969696"]


def draw(ratios, path):
    """`ratios[workload][contender]` is a time over the plain loop's."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.3), dpi=130, layout="constrained")
    panels = figure.subplots(1, len(ratios), sharey=True)
    for axes, (workload, row) in zip(panels, ratios.items()):
        bars = axes.barh(list(row), list(row.values()), color=COLOURS)
        axes.bar_label(bars, fmt="%.2f", padding=2, bbox={"color": "white", "pad": 0})
        axes.axvline(1, color="black", linestyle=":", linewidth=1, zorder=0)
        axes.set(title=workload, xticks=[], xlim=(0, 1.35 * max(*row.values(), 1)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(length=0)
    panels[0].invert_yaxis()
    figure.supxlabel("Time over a plain Python loop's (dotted), on two cores. Shorter is better.")
    figure.savefig(path)
