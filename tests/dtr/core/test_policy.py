"""The graph and the eviction policy on made-up costs, apart from PyTorch."""

import math

import pytest

from policy.graphs import Graph, Simulator


@pytest.fixture(scope="module")
def simulator(tmp_path_factory):
    return Simulator(tmp_path_factory.mktemp("policy"))


def network(costs):
    """Layers with outputs of one byte, and a backward pass that needs each and costs nothing."""
    graph = Graph()
    layers = [graph.constant()]
    for cost in costs:
        layers += graph.call(cost, layers[-1:], [1])
    for layer in reversed(layers[1:]):
        graph.call(1e-9, [layer], [])
        graph.free(layer)
    return graph


@pytest.mark.parametrize("depth", [100, 1000, 10_000])
def test_square_root_memory_costs_about_one_more_forward_pass(simulator, depth):
    limit = 2 * math.isqrt(depth)
    outcome = simulator.run(network([1] * depth), limit)
    assert outcome.peak_bytes == limit
    assert depth - limit <= outcome.replays <= 2 * depth


def test_half_the_memory_replays_half_of_the_layers(simulator):
    outcome = simulator.run(network([1] * 10_000), 5000)
    assert 5000 <= outcome.replays <= 5250


def test_cheap_outputs_go_first(simulator):
    outcome = simulator.run(network([100, 1] * 50), 60)
    assert outcome.replays >= 40
    assert outcome.replay_cost == outcome.replays


def test_a_value_that_an_evicted_one_waits_for_is_spared(simulator):
    graph = Graph()
    source = graph.constant()
    (parent,) = graph.call(1, [source], [1])
    (other,) = graph.call(1.5, [source], [1])
    (child,) = graph.call(100, [parent], [1000])
    graph.call(1, [other], [])
    graph.keep(*graph.call(1, [source], [1000]))  # Evicts the child.
    graph.keep(*graph.call(1, [source], [1]))  # Evicts one of the others.
    graph.call(1, [parent], [])
    graph.free(child)
    assert simulator.run(graph, 1002).replays == 0


def test_dead_diamonds_are_replayed_once_each(simulator):
    graph = Graph()
    source = value = graph.constant()
    for _ in range(200):
        (branch,) = graph.call(1, [value], [1])
        (joined,) = graph.call(1, [value, branch], [1])
        graph.free(branch)
        if value != source:
            graph.free(value)
        value = joined
    graph.free(*graph.call(1, [source], [3]))
    graph.call(1, [value], [])
    assert simulator.run(graph, 3).replays == 400


def test_an_impossible_limit_ends(simulator):
    assert simulator.run(network([1] * 100), 1) is None
