"""Recursive nearest agglomeration (Hoyos-Idrobo et al. 2019): clustering in linear time."""

import numpy as np

from bidsapp.numerics.jit import kernel


def rena(X: np.ndarray, edges: np.ndarray, n_clusters: int) -> np.ndarray:
    """Cluster the columns of ``X`` by linking each to its most similar neighbour, repeatedly.

    Unlike the authors, we weigh distances by the clusters' sizes as Ward does. Otherwise the
    means of large clusters, having less noise, attract each other and grow into giants.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_columns)
        Finite values. Distances are computed in float32; Fortran order saves a transposition.
    edges : ndarray of shape (n_edges, 2)
        Each pair of distinct neighbouring columns once.
    n_clusters : int
        How many connected clusters to make. A graph in more pieces gives one for each piece.

    Returns
    -------
    labels : ndarray of shape (n_columns,)
        Consecutive from 0.
    """
    signals = np.ascontiguousarray(X.T, np.float32)
    if not 1 <= n_clusters <= len(signals):
        raise ValueError(f"{len(signals)} columns cannot make {n_clusters} clusters.")
    if len(edges) and not 0 <= edges.min() <= edges.max() < len(signals):
        raise ValueError(f"The edges name columns outside the {len(signals)} of the data.")
    edges = np.ascontiguousarray(edges, np.uint32)
    labels, sizes = np.arange(len(signals)), np.ones(len(signals), np.float32)
    while len(edges) and len(sizes) > n_clusters:
        links, lengths = _nearest_links(signals, sizes, edges)
        # The links form a forest, so each one removes exactly one cluster.
        wanted = len(sizes) - n_clusters
        last_round = len(links) >= wanted
        if last_round:
            links = links[np.argpartition(lengths, wanted - 1)[:wanted]]
        merged = _components(edges[links], len(sizes))
        labels = merged[labels]
        if last_round:
            break
        new_sizes = np.bincount(merged, sizes).astype(np.float32)
        signals = combine_rows(signals, merged, sizes / new_sizes[merged])
        edges, sizes = _contract(edges, merged, len(new_sizes)), new_sizes
    return labels.astype(np.intp)


@kernel
def combine_rows(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of the float32 rows that have each label."""
    sums = np.zeros((labels.max() + 1, rows.shape[1]), np.float32)
    for row in range(len(rows)):
        label, weight = labels[row], weights[row]
        for column in range(rows.shape[1]):
            sums[label, column] += weight * rows[row, column]
    return sums


@kernel
def _nearest_links(
    signals: np.ndarray, sizes: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The edges that are the shortest of one of their ends, and their ranks by length."""
    # The bits of a positive float sort as the float does. Ties go by a one-to-one scrambling
    # of the edge's number: by the number itself, a flat region would chain into one cluster.
    lengths = np.empty(len(edges), np.float32)
    for edge in range(len(edges)):
        first, second, total = edges[edge, 0], edges[edge, 1], np.float32(0)
        for sample in range(signals.shape[1]):
            total += (signals[first, sample] - signals[second, sample]) ** 2
        lengths[edge] = total * sizes[first] * sizes[second] / (sizes[first] + sizes[second])
    bits = lengths.view(np.int32)
    ranks = np.empty(len(edges), np.int64)
    shortest = np.full(len(signals), np.iinfo(np.int64).max)
    for edge in range(len(edges)):
        first, second = edges[edge, 0], edges[edge, 1]
        mixed = (edge * 0x2C1B3C6D) & 0xFFFFFFFF
        mixed = ((mixed ^ (mixed >> 15)) * 0x297A2D39) & 0xFFFFFFFF
        rank = (np.int64(bits[edge]) << 32) | mixed
        ranks[edge] = rank
        shortest[first] = min(shortest[first], rank)
        shortest[second] = min(shortest[second], rank)
    links, count = np.empty(len(signals) + 1, np.int64), 0
    for edge in range(len(edges)):
        links[count] = edge
        rank = ranks[edge]
        count += (shortest[edges[edge, 0]] == rank) | (shortest[edges[edge, 1]] == rank)
    return links[:count], ranks[links[:count]]


@kernel
def _components(links: np.ndarray, n_nodes: int) -> np.ndarray:
    """The connected component of each node, numbered in the order of their first nodes."""
    parent = np.arange(n_nodes)
    for link in range(len(links)):
        first, second = np.int64(links[link, 0]), np.int64(links[link, 1])
        while parent[first] != first:
            parent[first] = parent[parent[first]]
            first = parent[first]
        while parent[second] != second:
            parent[second] = parent[parent[second]]
            second = parent[second]
        parent[max(first, second)] = min(first, second)
    labels, count = np.empty(n_nodes, np.int64), 0
    for node in range(n_nodes):
        if parent[node] == node:
            labels[node] = count
            count += 1
        else:
            labels[node] = labels[parent[node]]
    return labels


@kernel
def _contract(edges: np.ndarray, labels: np.ndarray, n_labels: int) -> np.ndarray:
    """The edges between clusters, each once."""
    latest = np.full(n_labels, -1, np.int32)
    previous, other = np.empty(len(edges), np.int32), np.empty(len(edges), np.int32)
    for edge in range(len(edges)):
        first, second = labels[edges[edge, 0]], labels[edges[edge, 1]]
        if first != second:
            low = min(first, second)
            previous[edge], other[edge] = latest[low], max(first, second)
            latest[low] = edge
    seen_from = np.full(n_labels, -1, np.int32)
    contracted, count = np.empty((len(edges) + 1, 2), np.uint32), 0
    for low in range(n_labels):
        edge = latest[low]
        while edge >= 0:
            contracted[count, 0], contracted[count, 1] = low, other[edge]
            count += seen_from[other[edge]] != low
            seen_from[other[edge]] = low
            edge = previous[edge]
    return contracted[:count]
