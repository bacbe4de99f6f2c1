"""Small meshes, as meshio has them."""

import meshio
import numpy as np


def square(size, periodic=False):
    """The unit square: a left half of quadrilaterals, and a right half of triangles."""
    node = np.arange((size + 1) ** 2).reshape(size + 1, size + 1)
    points = np.stack([*np.indices(node.shape) / size, np.zeros(node.shape)], -1).reshape(-1, 3)
    quads = np.stack([node[:-1, :-1], node[1:, :-1], node[1:, 1:], node[:-1, 1:]], -1)
    left, right = quads[: size // 2].reshape(-1, 4), quads[size // 2 :].reshape(-1, 4)
    blocks = [
        ("line", np.stack([node[0, :-1], node[0, 1:]], -1), 7),
        ("quad", left, 1),
        ("vertex", node[:1, :1], 9),
        ("triangle", np.concatenate([right[:, :3], right[:, [0, 2, 3]]]), 2),
    ]
    tags = [np.full(len(nodes), tag) for _, nodes, tag in blocks]
    mesh = meshio.Mesh(
        points,
        [block[:2] for block in blocks],
        cell_data={"gmsh:physical": tags, "gmsh:geometrical": tags},
    )
    if periodic:
        across, up = np.stack([node[-1], node[0]], -1), np.stack([node[:, -1], node[:, 0]], -1)
        # As in real files, one side comes in two pieces that face opposite ways.
        links = [across[: size // 2 + 1], across[size // 2 :, ::-1], up]
        mesh.gmsh_periodic = [[1, (1, 2), None, pairs] for pairs in links]
    return mesh


def cube(size):
    """The unit cube, of hexahedra."""
    node = np.arange((size + 1) ** 3).reshape((size + 1,) * 3)
    points = np.stack(np.indices(node.shape) / size, -1).reshape(-1, 3)
    turn = [(0, 0), (1, 0), (1, 1), (0, 1)]
    corners = [node[i : size + i, j : size + j, k : size + k] for k in (0, 1) for i, j in turn]
    return meshio.Mesh(points, [("hexahedron", np.stack(corners, -1).reshape(-1, 8))])
