"""Finding out whether rows follow each other, belong to one unit, or nearly repeat."""

from whatmatters.dependence.find import find_dependence, noise_of, with_clusters
from whatmatters.dependence.look import Dependence

__all__ = ["Dependence", "find_dependence", "noise_of", "with_clusters"]
