"""What the kit times, for Sunstar and its peers alike."""

from typing import NamedTuple

# Steps that are not timed: Sunstar records its launches during them.
WARM_UP, TIMED = 8, 16
# On `million`, a table of 64 features is 256 MB, five times an H100's L2 cache.
SUM_GRAPH, SUM_WIDTHS = "million", [16, 47, 64, 100, 128, 256]

# The models of edge_networks.py, each with the vertices that a rehearsal gives it.
NETWORKS = {"edgeconv": 32, "egnn": 80, "painn": 80, "nequip": 80, "mgn": 32}


class Epoch(NamedTuple):
    """A training epoch of two layers, on a graph of make_graphs.py."""

    graph: str
    model: str
    hidden: int
    heads: int = 1
    dropout: float = 0.0
    fanout: str = ""

    @property
    def name(self) -> str:
        width = f"{self.heads}x{self.hidden}" if self.heads > 1 else str(self.hidden)
        extras = " dropout" * bool(self.dropout) + " sampled" * bool(self.fanout)
        return f"{self.model} {width}{extras} on {self.graph}"


EPOCHS = [
    Epoch("million", "gcn", 64),
    Epoch("million", "gat", 8, heads=8),
    Epoch("arxiv-like", "gcn", 64),
    Epoch("arxiv-like", "gcn", 47),
    Epoch("arxiv-like", "sage", 64),
    Epoch("arxiv-like", "gat", 8, heads=8),
    Epoch("arxiv-like", "gat", 8, heads=8, dropout=0.6),
    Epoch("arxiv-like", "gat", 10, heads=4),
    Epoch("arxiv-like", "gatv2", 8, heads=8),
    Epoch("arxiv-like", "transformer", 8, heads=8),
    Epoch("arxiv-like", "sage", 64, fanout="15,10"),
    Epoch("hub", "gat", 8, heads=8),
    Epoch("cora-like", "gcn", 16, dropout=0.5),
    Epoch("cora-like", "gat", 8, heads=8, dropout=0.6),
]
