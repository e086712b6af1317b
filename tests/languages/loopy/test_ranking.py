from random import Random

import pytest

from spmdcache.languages.loopy.key.ranking import Graph


def ranked_edges(count, edges, seed):
    """The edges by rank, after the nodes were added in a random order."""
    graph = Graph()
    nodes = {name: graph.node("") for name in Random(seed).sample(range(count), count)}
    for source, target in edges:
        graph.edge(nodes[source], "to", nodes[target])
    ranks = graph.ranks()
    assert sorted(ranks) == list(range(count))
    return sorted((ranks[nodes[source]], ranks[nodes[target]]) for source, target in edges)


@pytest.mark.parametrize(
    "edges",
    [
        [(n, n + 1) for n in range(1999)],
        [(n, n + 1) for n in range(0, 2000, 2)],
        [(n // 2, n) for n in range(1, 2000)],
    ],
    ids=["chain", "equal pairs", "tree"],
)
def test_ranks_follow_from_structure_alone(edges):
    assert ranked_edges(2000, edges, seed=1) == ranked_edges(2000, edges, seed=2)
