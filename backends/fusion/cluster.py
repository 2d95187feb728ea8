"""Grouping tasks along the edges that allow it, without making a cycle between groups.

A node's level is the number of edges that cannot be joined on its longest path. Nodes that share
a level and are connected by the other edges form a group.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from plugrad.backends.fusion.strided import Buffer

Node = TypeVar("Node", bound="Touches")
Edges: TypeAlias = dict[int, bool]
"""The earlier nodes that one must follow, by index, and whether it may join each."""

MAX_WRITERS = 8


class Touches(Protocol):
    def reads(self) -> Any: ...
    def writes(self) -> Any: ...


class _Place(NamedTuple):
    level: int
    path_weight: int  # of the heaviest path to here within the level


def cluster(
    nodes: Sequence[Node],
    joins: Callable[[Node, Node, Buffer], bool],
    prepares: Callable[[Node], bool],
    weight: Callable[[Node], int] = lambda node: 0,
    max_path: int = 0,
    waits: Callable[[Node], bool] = lambda node: False,
    overwrites_join: bool = False,
) -> list[list[Node]]:
    """Groups in an order in which they can run, each in the order of `nodes`.

    No path within a group weighs more than `max_path`, give or take the nodes that sink into it.
    A node runs as early as it can, unless it `waits` until it is needed. With `overwrites_join`,
    `joins` also decides for a node that overwrites what an earlier one reads.
    """
    edges, weights = _edges(nodes, joins, overwrites_join), list(map(weight, nodes))
    places = _earliest_places(edges, list(map(prepares, nodes)), weights, max_path)
    levels = _sunk_levels(edges, places, weights, max_path, list(map(waits, nodes)))
    return [[nodes[index] for index in group] for group in _connected(edges, levels)]


def _edges(
    nodes: Sequence[Node], joins: Callable[[Node, Node, Buffer], bool], overwrites_join: bool
) -> list[Edges]:
    """A node follows the writers of what it touches, and the readers of what it overwrites."""
    writers: dict[Buffer, list[int]] = collections.defaultdict(list)
    readers: dict[Buffer, list[int]] = collections.defaultdict(list)
    all_edges = []
    for index, node in enumerate(nodes):
        read = dict.fromkeys(view.buffer for view in node.reads())
        written = dict.fromkeys(view.buffer for view in node.writes())
        edges: Edges = {}
        for buffer in read | written:
            # Past a few writers they form a chain that nothing joins, which keeps this linear.
            is_few = len(writers[buffer]) < MAX_WRITERS
            for writer in writers[buffer] if is_few else writers[buffer][-1:]:
                may_join = is_few and joins(nodes[writer], node, buffer)
                edges[writer] = edges.get(writer, True) and may_join
        for buffer in written:
            for reader in readers.pop(buffer, ()):
                may_join = overwrites_join and joins(nodes[reader], node, buffer)
                edges[reader] = edges.get(reader, True) and may_join
            writers[buffer].append(index)
        for buffer in read.keys() - written.keys():
            readers[buffer].append(index)
        all_edges.append(edges)
    return all_edges


def _earliest_places(
    edges: Sequence[Edges], prepares: Sequence[bool], weights: Sequence[int], max_path: int
) -> list[_Place]:
    """Nodes that only prepare, such as the scalars of a step, get levels below all others.

    Otherwise the work that does not need them would start a level early, and could not join the
    work that does.
    """
    is_early: list[bool] = []
    places: list[_Place] = []
    for before, is_slight, weight in zip(edges, prepares, weights, strict=True):
        is_early.append(is_slight and all(is_early[index] for index in before))
        options = [_Place(-len(edges) if is_early[-1] else 0, 0)]
        for index, may_join in before.items():
            options.append(places[index] if may_join else _Place(places[index].level + 1, 0))
        level, path_weight = max(options)
        fits = path_weight + weight <= max_path
        places.append(_Place(level, path_weight + weight) if fits else _Place(level + 1, weight))
    return places


def _sunk_levels(
    edges: Sequence[Edges],
    places: Sequence[_Place],
    weights: Sequence[int],
    max_path: int,
    waits: Sequence[bool],
) -> list[int]:
    """A node that is ready early waits for a user that it can join, and need store nothing."""
    levels = [place.level for place in places]
    users: list[Edges] = [{} for _ in edges]
    for index in reversed(range(len(edges))):
        deadlines = {
            (levels[user] if may_join else levels[user] - 1, may_join)
            for user, may_join in users[index].items()
        }
        latest = min((level for level, _ in deadlines), default=levels[index])
        if waits[index] or (latest, True) in deadlines:
            levels[index] = latest
        for earlier, may_join in edges[index].items():
            was_cut_for_weight = (
                places[earlier].level < places[index].level
                and places[earlier].path_weight + weights[index] > max_path
            )
            users[earlier][index] = may_join and not was_cut_for_weight
    return levels


def _connected(edges: Sequence[Edges], levels: Sequence[int]) -> list[list[int]]:
    """The connected sets of nodes within each level, lowest level first."""
    leaders = list(range(len(edges)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for index, before in enumerate(edges):
        for earlier in before:
            if levels[earlier] == levels[index]:
                leaders[leader(index)] = leader(earlier)
    groups: dict[int, list[int]] = {}
    for index in sorted(range(len(edges)), key=levels.__getitem__):
        groups.setdefault(leader(index), []).append(index)
    return list(groups.values())
