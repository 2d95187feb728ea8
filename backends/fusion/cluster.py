"""Grouping tasks along the edges that allow it, without making a cycle between groups."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from plugrad.backends.fusion.views import Buffer

Node = TypeVar("Node", bound="Touches")
MAX_WRITERS = 8


class Touches(Protocol):
    def reads(self) -> Any: ...
    def writes(self) -> Any: ...


def _edges(
    nodes: Sequence[Node], joins: Callable[[Node, Node, Buffer], bool]
) -> list[dict[int, bool]]:
    """For each node, those that wrote a buffer that it touches, and whether it may join them."""
    writers: dict[Buffer, list[int]] = collections.defaultdict(list)
    edges = []
    for index, node in enumerate(nodes):
        written = dict.fromkeys(view.buffer for view in node.writes())
        before: dict[int, bool] = {}
        for buffer in dict.fromkeys(view.buffer for view in node.reads()) | written:
            earlier = writers[buffer]
            # Past a few writers they form a chain that nothing joins, which keeps this linear.
            is_few = len(earlier) < MAX_WRITERS
            for writer in earlier if is_few else earlier[-1:]:
                before[writer] = (
                    before.get(writer, True) and is_few and joins(nodes[writer], node, buffer)
                )
        for buffer in written:
            writers[buffer].append(index)
        edges.append(before)
    return edges


def cluster(
    nodes: Sequence[Node],
    joins: Callable[[Node, Node, Buffer], bool],
    prepares: Callable[[Node], bool],
    weight: Callable[[Node], int] = lambda node: 0,
    max_path: int = 0,
) -> list[list[Node]]:
    """Groups in an order in which they can run, each in the order of `nodes`.

    A node's level is the number of edges that cannot be joined on its longest path. Nodes that
    share a level and are connected by the other edges form a group. No path within a group
    weighs more than `max_path`, give or take the nodes that sink into it.

    Nodes that only prepare, such as the scalars of a step, all go first. Otherwise the work that
    does not need them would start a level early, and could not join the work that does.
    """
    edges = _edges(nodes, joins)
    is_early: list[bool] = []
    for node, before in zip(nodes, edges, strict=True):
        is_early.append(prepares(node) and all(is_early[i] for i in before))
    places: list[tuple[int, int]] = []  # level, and the weight of the path within it
    for node, before, early in zip(nodes, edges, is_early, strict=True):
        options = [places[i] if ok else (places[i][0] + 1, 0) for i, ok in before.items()]
        level, path = max([(-len(nodes) if early else 0, 0), *options])
        path += weight(node)
        places.append((level, path) if path <= max_path else (level + 1, weight(node)))
    levels = [level for level, _ in places]

    # A node that is ready early waits for a user that it can join, so as not to store its result.
    after: list[list[tuple[int, bool]]] = [[] for _ in nodes]
    for index in reversed(range(len(nodes))):
        bounds = [(levels[user] - (not ok), ok) for user, ok in after[index]]
        latest = min((level for level, _ in bounds), default=levels[index])
        if (latest, True) in bounds:
            levels[index] = latest
        for earlier, ok in edges[index].items():
            heavy = (
                ok
                and places[earlier][0] < places[index][0]
                and places[earlier][1] + weight(nodes[index]) > max_path
            )
            after[earlier].append((index, ok and not heavy))

    leaders = list(range(len(nodes)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for index, before in enumerate(edges):
        for earlier in before:
            if levels[earlier] == levels[index]:
                leaders[leader(index)] = leader(earlier)
    groups: dict[int, list[Node]] = {}
    for index in sorted(range(len(nodes)), key=levels.__getitem__):
        groups.setdefault(leader(index), []).append(nodes[index])
    return list(groups.values())
