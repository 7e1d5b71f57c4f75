"""Ward's agglomerative clustering of columns, in which only neighbours may merge.

Every merge makes a cluster with a new, higher number, and a pair of neighbours belongs to the
higher of the two. A cluster's pairs can therefore only disappear, so a heap needs one entry for
each cluster: the cost of its cheapest pair, which stays a lower bound until it is looked at again.
"""

import numpy as np

from bidsapp.numerics.jit import kernel

# A heap entry is one integer: the bits of a float32 cost, which sort like it, above a cluster.
CLUSTER_BITS = 32
NO_ENTRY = np.iinfo(np.int64).max
# The cost of a merge beyond the limit on extent, far above that of any other.
OVERSIZED = 1e28


def ward(
    X: np.ndarray, edges: np.ndarray, n_clusters: int, positions: np.ndarray | None = None
) -> np.ndarray:
    """Cluster the columns of ``X`` by always making the merge that adds the least variance.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_columns)
        Finite values. Costs are computed in float32; Fortran order saves a transposition.
    edges : ndarray of shape (n_edges, 2)
        Pairs of neighbouring columns, as in ``Domain.edges``.
    n_clusters : int
        How many clusters to leave. Clusters are always connected, so a graph in more pieces
        than this gives one cluster for each piece.
    positions : ndarray of shape (n_columns, n_axes), optional
        Where the columns lie, in units of the largest extent wanted. A merge whose bounding box
        has a diagonal above 1 is made only when no other is left, the smallest first.

    Returns
    -------
    labels : ndarray of shape (n_columns,)
        Consecutive cluster numbers from 0.
    """
    n_columns = X.shape[1]
    edges = np.asarray(edges, np.int64).reshape(-1, 2)
    if n_clusters < 1:
        raise ValueError(f"n_clusters must be at least 1; got {n_clusters}.")
    if edges.size and not 0 <= edges.min() <= edges.max() < n_columns:
        raise ValueError(f"The edges refer to columns outside the {n_columns} of the data.")
    centroids = np.array(X.T, np.float32, order="C")
    extent = max(centroids.max(initial=0), -centroids.min(initial=0))
    if not np.isfinite(extent):
        raise ValueError("Columns with NaN or infinite values cannot be clustered.")
    if extent and not 1e-6 < extent < 1e6:
        centroids /= extent  # Squares would leave the range of float32.
    n_merges = max(n_columns - n_clusters, 0)
    positions = np.empty((n_columns, 0)) if positions is None else positions
    # The lower corner and the negated upper one, so that a minimum unites two boxes.
    boxes = np.array(np.hstack([positions, -positions]), np.float32, order="C")
    return _agglomerate(centroids, boxes, np.ascontiguousarray(edges), n_merges)


@kernel
def _agglomerate(
    centroids: np.ndarray, boxes: np.ndarray, edges: np.ndarray, n_merges: int
) -> np.ndarray:
    n_columns = len(centroids)
    n_nodes = n_columns + n_merges
    parent = np.arange(n_nodes).astype(np.int32)
    row = parent.copy()  # Of ``centroids``: a merged cluster takes over the row of one half.
    seen = np.zeros(n_nodes, np.int32)
    size = np.ones(n_columns, np.float32)
    start, neighbours = _neighbour_lists(edges, n_columns, n_nodes)
    costs = np.zeros(len(neighbours), np.float32)
    cost_bits = costs.view(np.int32)

    heap = np.full(4 * n_columns + 1, NO_ENTRY)
    for node in range(n_columns):
        for k in range(start[node], start[node + 1]):
            if neighbours[k] < node:
                costs[k] = _cost(centroids, size, row[node], row[neighbours[k]])
        heap[node] = _cheapest_pair(node, start, neighbours, cost_bits, parent)[0]
    for position in range(n_columns // 4, -1, -1):
        _sift_down(heap, position, heap[position])

    new = n_columns
    while new < n_nodes and heap[0] != NO_ENTRY:
        node = heap[0] & ((1 << CLUSTER_BITS) - 1)
        entry, pair = np.int64(NO_ENTRY), -1
        if parent[node] == node:
            entry, pair = _cheapest_pair(node, start, neighbours, cost_bits, parent)
        if entry == heap[0]:
            partner = np.int64(neighbours[pair])
            extent = _squared_extent(boxes, row[node], row[partner])
            if extent > 1 and costs[pair] < OVERSIZED / 2:
                costs[pair] = OVERSIZED * min(extent, 1e9)
                continue
            if start[new] + 2 * len(edges) > len(neighbours):
                _compact(new, start, neighbours, costs, parent)
            parent[node] = parent[partner] = seen[new] = new
            row[new] = row[partner]
            _merge(centroids, boxes, size, row[new], row[node])
            end = start[new]
            for half in (node, partner):
                for k in range(start[half], start[half + 1]):
                    other = neighbours[k]
                    while parent[other] != other:
                        parent[other] = parent[parent[other]]
                        other = parent[other]
                    if seen[other] != new:
                        seen[other] = new
                        neighbours[end] = other
                        end += 1
            start[new + 1] = end
            for k in range(start[new], end):
                costs[k] = _cost(centroids, size, row[new], row[neighbours[k]])
            entry = _cheapest_pair(new, start, neighbours, cost_bits, parent)[0]
            new += 1
        _sift_down(heap, 0, entry)
    return _leaf_labels(parent[:new], n_columns)


@kernel
def _neighbour_lists(
    edges: np.ndarray, n_columns: int, n_nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Lists in compressed rows, with room behind them for those of merged clusters."""
    start = np.zeros(n_nodes + 1, np.int64)
    for k in range(len(edges)):
        start[edges[k, 0]] += 1
        start[edges[k, 1]] += 1
    for node in range(n_columns):
        start[node + 1] += start[node]
    neighbours = np.zeros(8 * len(edges), np.int32)
    for k in range(len(edges)):
        for side in range(2):
            start[edges[k, side]] -= 1
            neighbours[start[edges[k, side]]] = edges[k, 1 - side]
    return start, neighbours


@kernel
def _compact(
    n_nodes: int, start: np.ndarray, neighbours: np.ndarray, costs: np.ndarray, parent: np.ndarray
) -> None:
    """Drop the lists of clusters that have been merged."""
    end = 0
    for node in range(n_nodes):
        first, start[node] = start[node], end
        if parent[node] == node:
            for k in range(first, start[node + 1]):
                neighbours[end], costs[end] = neighbours[k], costs[k]
                end += 1
    start[n_nodes] = end


@kernel
def _cost(centroids: np.ndarray, size: np.ndarray, first: int, second: int) -> float:
    squares = np.float32(0)
    for k in range(centroids.shape[1]):
        difference = centroids[first, k] - centroids[second, k]
        squares += difference * difference
    return squares * size[first] * size[second] / (size[first] + size[second])


@kernel
def _squared_extent(boxes: np.ndarray, first: int, second: int) -> float:
    n_axes, squares = boxes.shape[1] // 2, 0.0
    for k in range(n_axes):
        low = min(boxes[first, k], boxes[second, k])
        squares += (low + min(boxes[first, n_axes + k], boxes[second, n_axes + k])) ** 2
    return squares


@kernel
def _merge(
    centroids: np.ndarray, boxes: np.ndarray, size: np.ndarray, kept: int, absorbed: int
) -> None:
    for k in range(boxes.shape[1]):
        boxes[kept, k] = min(boxes[kept, k], boxes[absorbed, k])
    size[kept] += size[absorbed]
    share = size[absorbed] / size[kept]
    target, source = centroids[kept], centroids[absorbed]
    for k in range(len(target)):
        target[k] += share * (source[k] - target[k])


@kernel
def _cheapest_pair(
    node: int, start: np.ndarray, neighbours: np.ndarray, cost_bits: np.ndarray, parent: np.ndarray
) -> tuple[np.int64, int]:
    """The heap entry of a cluster, and where its lists hold the neighbour to merge with."""
    entry, pair = np.int64(NO_ENTRY), -1
    for k in range(start[node], start[node + 1]):
        other = neighbours[k]
        candidate = (np.int64(cost_bits[k]) << CLUSTER_BITS) | node
        if other < node and candidate < entry and parent[other] == other:
            entry, pair = candidate, k
    return entry, pair


@kernel
def _sift_down(heap: np.ndarray, position: int, entry: int) -> None:
    """Put ``entry`` at or below ``position`` of a four-way heap that is padded with NO_ENTRY."""
    while True:
        first = 4 * position + 1
        left = first + (heap[first + 1] < heap[first])
        right = first + 2 + (heap[first + 3] < heap[first + 2])
        child = right if heap[right] < heap[left] else left
        if heap[child] >= entry:
            break
        heap[position] = heap[child]
        position = child
    heap[position] = entry


@kernel
def _leaf_labels(parent: np.ndarray, n_columns: int) -> np.ndarray:
    labels = np.zeros(len(parent), np.int64)
    count = 0
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] == node:
            labels[node] = count
            count += 1
        else:
            labels[node] = labels[parent[node]]
    return labels[:n_columns]
