from random import Random

import pytest

from spmdcache.languages.loopy.key.refinement import Graph


def ordered_edges(count, edges, seed):
    """The edges by position, after the nodes were added in a random order."""
    graph = Graph()
    nodes = {name: graph.node("") for name in Random(seed).sample(range(count), count)}
    for source, target in edges:
        graph.edge(nodes[source], "to", nodes[target])
    positions = graph.positions()
    assert sorted(positions) == list(range(count))
    return sorted((positions[nodes[source]], positions[nodes[target]]) for source, target in edges)


@pytest.mark.parametrize(
    "edges",
    [
        [(n, n + 1) for n in range(1999)],
        [(n, n + 1) for n in range(0, 2000, 2)],
        [(n // 2, n) for n in range(1, 2000)],
    ],
    ids=["chain", "equal pairs", "tree"],
)
def test_positions_follow_from_structure_alone(edges):
    assert ordered_edges(2000, edges, seed=1) == ordered_edges(2000, edges, seed=2)
