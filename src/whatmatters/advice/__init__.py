"""From a study to a decision: which parameters to keep, narrow, widen or freeze."""

from whatmatters.advice.advise import advise

__all__ = ["advise"]
