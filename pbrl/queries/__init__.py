"""When rounds open, and which pairs they ask about. It imports the folders before it.

To add a query, implement `base.Query` in a new file and put it in `QUERIES`.
"""

from pbrl.queries.base import Query
from pbrl.queries.coverage import KCentre, UncertainKCentre
from pbrl.queries.information import Information
from pbrl.queries.plugin import PluginQuery
from pbrl.queries.uncertainty import Disagreement, Entropy, Uniform
from pbrl.settings import Settings

QUERIES: dict[str, Query] = {
    "uniform": Uniform(),
    "disagreement": Disagreement(),
    "entropy": Entropy(),
    "information": Information(),
    "k-centre": KCentre(),
    "k-centre-disagreement": UncertainKCentre(Disagreement()),
    "k-centre-entropy": UncertainKCentre(Entropy()),
}


def query_of(settings: Settings) -> Query:
    """A condition's query: one of ours by name, or else the user's by import path."""
    return QUERIES.get(settings.rounds.query) or PluginQuery(settings)
