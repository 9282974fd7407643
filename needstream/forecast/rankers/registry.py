"""Creates rankers by kind. A ranker's library is imported only when that ranker is created."""

from needstream.core.errors import NeedstreamError
from needstream.forecast.rankers import baselines
from needstream.forecast.rankers.linear import LinearRanker
from needstream.forecast.rankers.protocol import Ranker

BASELINE_RULES = {
    "most-mentioned": baselines.score_most_mentioned,
    "momentum": baselines.score_momentum,
    "trend-test": baselines.score_trend_test,
}
RANKER_KINDS = ("linear", "trees", "online", "minirocket", *BASELINE_RULES)
DEFAULT_RANKER = "linear"


def create_ranker(kind: str) -> Ranker:
    if kind in BASELINE_RULES:
        return baselines.RuleRanker(BASELINE_RULES[kind])
    if kind == "linear":
        return LinearRanker()
    if kind == "trees":
        from needstream.forecast.rankers.trees import TreeRanker

        return TreeRanker()
    if kind == "online":
        from needstream.forecast.rankers.online import OnlineRanker

        return OnlineRanker()
    if kind == "minirocket":
        from needstream.forecast.rankers.minirocket import MiniRocketRanker

        return MiniRocketRanker()
    raise NeedstreamError(f"There is no ranker {kind!r}. The kinds are: {', '.join(RANKER_KINDS)}.")
