"""The analysis of variance."""

from __future__ import annotations

from typing import TYPE_CHECKING

from whatmatters.errors import Unavailable
from whatmatters.results.base import Fit
from whatmatters.results.effects import LACK_OF_FIT, Anova
from whatmatters.source import Source, method
from whatmatters.statistics.verdicts import LEVEL
from whatmatters.text import listed, number

if TYPE_CHECKING:
    from whatmatters.statistics.scales import TargetScale
    from whatmatters.surrogate.classical.analysis import Analysis


@method
def anova(source: Source) -> Anova:
    """Each term's signed effect by least squares, with its 95% interval and its test.

    For `analyze` and a target that is a number. A designed experiment gets every main effect,
    two-factor interaction and square that it was built to show. Any other table gets the main
    effects, and such other terms as the rows call for.

    An effect is twice the coefficient in coded units: for a factor, the change from its low level
    to its high one. The intervals and p-values hold for each term alone, so among twenty terms of
    noise about one stands out; the verdicts of `permutation_importance` allow for that.

    Returns
    -------
    Anova
        With the columns term, effect, low, high, df, p_value, aliases (a list of the terms that
        the runs cannot tell from this one), from_level and to_level. The rows ``"blocks"`` and
        ``"lack of fit"`` come last, where there are blocks and replicates.

    Examples
    --------
    >>> import pandas as pd, whatmatters as wm
    >>> runs = pd.DataFrame({"heat": [160, 180] * 4, "time": [20, 20, 40, 40] * 2})
    >>> runs["y"] = [60, 72, 54, 68, 58, 74, 52, 68]
    >>> wm.analyze(runs, "y").anova().to_frame().set_index("term")["effect"].round(1).to_dict()
    {'heat': 14.5, 'time': -5.5, 'heat × time': 0.5}
    """
    raise Unavailable(
        "The analysis of variance is of a table's own values. Use analyze(table, target), "
        "without a recipe."
    )


@method
def is_planned(source: Source) -> bool:
    """Whether the rows are the runs of a designed experiment."""
    return source.origin.complete_design


def anova_of(analysis: Analysis, source: Source, scale: TargetScale | None) -> Anova:
    from whatmatters.surrogate.classical.table import anova_table

    table, error = anova_table(analysis)
    origin = (
        "by Lenth's method, from the smaller effects" if error.by_lenth else "from the residuals"
    )
    notes = [
        f"One run's error is {number(error.variance**0.5)}, {origin} ({number(error.df)} df). "
        "Intervals and p-values are for each term alone."
    ]
    for row in table[table["term"].eq(LACK_OF_FIT) & table["effect"].isna()].itertuples():
        said = "No lack of fit shows beside the replicates' scatter"
        if row.p_value < LEVEL:
            said = "Lack of fit: the runs follow a pattern that the usual terms do not capture"
        notes.append(f"{said} (p = {number(row.p_value, 2)}).")
    if aliased := table["term"][table["aliases"].map(bool)].tolist():
        notes.append(f"The effect of {listed(aliased)} includes that of any term aliased with it.")
    name = source.targets[0].name
    return Anova(
        table=table,
        fit=Fit(analysis.score, len(analysis.design), False, source.dropped),
        notes=tuple(notes),
        target=name if scale is None else scale.describe(name),
        sigma=float(error.variance**0.5),
        error_df=error.df,
        by_lenth=error.by_lenth,
    )
