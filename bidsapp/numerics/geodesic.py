"""Distances along a triangle mesh, up to a limit, in time and memory linear in its size."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree


class Geodesics:
    """Shortest paths over a mesh's edges and straight across each pair of adjacent triangles.

    Paths along edges alone are up to 15% too long on a regular mesh; the crossings bring that
    under 4%. Distances are symmetric, and never shorter than the true ones.
    """

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self.vertices = np.asarray(vertices, float)
        self.graph = _path_graph(self.vertices, np.asarray(faces, np.intp))
        self.tree = KDTree(self.vertices)

    def around(self, sources: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
        """The vertices within ``limit`` of any source, and each source's distance to them.

        Distances beyond the limit are infinite. This is fastest for sources that lie together.
        """
        nearby = within_ball(self.tree, sources, limit)
        starts = np.searchsorted(nearby, sources)
        distances = dijkstra(self.graph[nearby][:, nearby], indices=starts, limit=limit)
        reached = np.isfinite(distances).any(axis=0)
        return nearby[reached], distances[:, reached]


def within_ball(tree: KDTree, sources: np.ndarray, limit: float) -> np.ndarray:
    """The points, in order, of a ball that holds all within ``limit`` of the sources."""
    centre = tree.data[sources].mean(axis=0)
    extent = np.linalg.norm(tree.data[sources] - centre, axis=1).max()
    return np.array(tree.query_ball_point(centre, extent + limit, return_sorted=True))


def _path_graph(vertices: np.ndarray, faces: np.ndarray) -> sparse.csr_array:
    corners = faces[:, [0, 1, 2, 1, 2, 0, 2, 0, 1]].reshape(-1, 3)
    sides, apexes = np.sort(corners[:, :2], axis=1), corners[:, 2]
    order = np.lexsort(sides.T)
    sides, apexes = sides[order], apexes[order]
    shared = np.flatnonzero((sides[1:] == sides[:-1]).all(axis=1))
    opposite = np.column_stack([apexes[shared], apexes[shared + 1]])
    pairs = np.concatenate([sides, np.sort(opposite, axis=1)])
    lengths = np.concatenate(
        [
            np.linalg.norm(vertices[sides[:, 0]] - vertices[sides[:, 1]], axis=1),
            _crossing_lengths(vertices[sides[shared]], vertices[opposite]),
        ]
    )
    # A sparse matrix would add up repeated pairs, and drop a length of zero.
    shortest = np.argsort(lengths)[: np.isfinite(lengths).sum()]
    kept = shortest[np.unique(pairs[shortest] @ [len(vertices), 1], return_index=True)[1]]
    entries = np.maximum(lengths[kept], 1e-9), pairs[kept].T.astype(np.int32)
    upper = sparse.csr_array(entries, (len(vertices),) * 2)
    return (upper + upper.T).tocsr()


def _crossing_lengths(sides: np.ndarray, apexes: np.ndarray) -> np.ndarray:
    """Distance between the apexes of two triangles laid flat; infinite if it misses their side."""
    direction = sides[:, 1:] - sides[:, :1]
    length = np.linalg.norm(direction, axis=2)
    offsets = apexes - sides[:, :1]
    with np.errstate(divide="ignore", invalid="ignore"):
        along = np.sum(offsets * direction, axis=2) / length
        height = np.linalg.norm(np.cross(offsets, direction), axis=2) / length
        crossing = np.sum(along * height[:, ::-1], axis=1) / height.sum(axis=1)
    straight = np.hypot(along[:, 0] - along[:, 1], height.sum(axis=1))
    return np.where((crossing > 0) & (crossing < length[:, 0]), straight, np.inf)
