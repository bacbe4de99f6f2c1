"""Graphs, meshes and their fields against the whole mesh on one rank."""

import meshio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import meshes
import ndhalo
from support import DTYPES, RECORD, on_ranks, random_values, rank_counts, refused, seeds


def ring(comm, layers=1):
    ids = np.arange(4) + 4 * comm.rank
    return ndhalo.Graph(comm, ids, (ids[:, None] + [-1, 1]) % (4 * comm.size), layers)


@given(st.integers(1, 25), st.integers(0, 3), rank_counts, seeds)
def test_ghost_layers_are_a_breadth_first_search(vertices, layers, ranks, seed):
    rng = np.random.default_rng(seed)
    owners = rng.integers(0, ranks, vertices)
    edges = [rng.integers(0, vertices, rng.integers(0, 4)).tolist() for _ in owners]

    def main(comm):
        owned = np.flatnonzero(owners == comm.rank)
        graph = ndhalo.Graph(comm, owned, [edges[vertex] for vertex in owned], layers)
        entries, seen, front = graph.vertices, set(), set(owned.tolist())
        for layer in range(layers + 1):
            assert set(entries.ids[entries.layer(layer)].tolist()) == front
            seen |= front
            front = {other for vertex in front for other in edges[vertex]} - seen
        assert_array_equal(entries.owners, owners[entries.ids])
        assert_array_equal(owned[graph.permutation], entries.ids[: entries.owned_len])
        for vertex in range(entries.owned_len if layers else graph.interior_len):
            assert entries.ids[graph.neighbours[vertex]].tolist() == edges[entries.ids[vertex]]

    ndhalo.run(main, ranks)


@given(st.sampled_from(DTYPES), st.sampled_from([(), (2,), (2, 3)]), rank_counts, seeds)
def test_a_field_keeps_its_values_by_id(dtype, entry, ranks, seed):
    whole = random_values(seed, (4 * ranks, *entry), dtype)

    def main(comm):
        graph = ring(comm, layers=2)
        field, entries = ndhalo.MeshField(graph.vertices, dtype, entry), graph.vertices
        field.scatter(whole)
        field.exchange_to_layer(1)
        near = entries.layer(1).stop
        assert_array_equal(field.local[:near], whole[entries.ids[:near]], strict=True)
        assert_array_equal(field.local[near:], np.zeros_like(field.local[near:]))
        with field.exchange_begin():
            pass
        assert_array_equal(field.local, whole[entries.ids])

        dealt = graph.migrate(entries.ids[: entries.owned_len] % comm.size).vertices
        moved = field.moved_to(dealt)
        assert_array_equal(moved.local, whole[dealt.ids])
        assert_array_equal(ndhalo.Migration.between(entries, dealt).apply(field.owned), moved.owned)
        assert_array_equal(
            moved.gather(comm.size - 1), whole if comm.rank == comm.size - 1 else None
        )

    ndhalo.run(main, ranks)


@on_ranks()
def test_a_field_goes_through_arrays_and_files(comm, shared_folder):
    entries = ring(comm).vertices
    field, other = (ndhalo.MeshField(entries, "f4", 2) for _ in range(2))
    field.owned = entries.ids[: entries.owned_len, None] * [1, 10]
    whole = np.arange(4 * comm.size, dtype="f4")[:, None] * np.float32([1, 10])
    rows = field.to_array()
    assert_array_equal(rows.owned, whole[rows.owned_slices], strict=True)
    field.write_npy(shared_folder / "field.npy")
    assert_array_equal(np.load(shared_folder / "field.npy"), whole, strict=True)
    other.read_npy(shared_folder / "field.npy")
    assert_array_equal(other.owned, field.owned)


@pytest.mark.parametrize("partition", ["metis", "curve"])
@on_ranks()
def test_a_mesh_from_meshio_assembles_as_ufunc_at(comm, partition):
    source = meshes.square(6)
    mesh = ndhalo.Mesh.from_meshio(comm, source if comm.rank == 0 else None, partition=partition)
    cells, nodes = mesh.cells, mesh.nodes
    whole = [*source.cells[1].data, *source.cells[3].data]
    assert abs(cells.owned_len - len(whole) / comm.size) <= 2
    assert cells.local_len > cells.owned_len
    assert_array_equal(mesh.positions, source.points[nodes.ids])
    assert_array_equal(mesh.kinds, np.where(cells.ids < 18, "quadrilateral", "triangle"))
    assert_array_equal(mesh.cell_tags, np.where(cells.ids < 18, 1, 2))
    assert_array_equal(mesh.node_tags, np.where(nodes.ids == 0, 9, 0))
    for cell, own_nodes in enumerate(mesh.cell_nodes):
        assert_array_equal(nodes.ids[own_nodes], whole[cells.ids[cell]])
        assert mesh.facet_tags[cell].tolist() == ([[3, 7]] if cells.ids[cell] < 6 else [])

    around, expected = ndhalo.MeshField(nodes, "i4"), np.zeros(len(source.points), "i4")
    np.add.at(around.local, mesh.cell_nodes.values[mesh.cell_nodes.rows < cells.owned_len], 1)
    around.combine("plus")
    np.add.at(expected, np.concatenate(whole), 1)
    assert_array_equal(around.local, expected[nodes.ids])


@on_ranks()
def test_an_element_in_two_physical_groups_is_one_cell(comm):
    blocks = [("line", [[0, 1], [0, 1]]), ("triangle", [[0, 1, 2], [0, 1, 2], [1, 3, 2]])]
    tags = {"gmsh:physical": [[7, 8], [1, 2, 2]]}
    source = meshio.Mesh([[0, 0], [1, 0], [0, 1], [1, 1]], blocks, cell_data=tags)
    mesh = ndhalo.Mesh.from_meshio(comm, source)
    field = ndhalo.MeshField(mesh.cells, "i8", 2)
    field.local = np.c_[mesh.cells.ids.astype("i8"), mesh.cell_tags]
    assert_array_equal(field.gather(), [[0, 1], [2, 2]] if comm.rank == 0 else None)


@on_ranks()
def test_periodic_links_become_seams(comm):
    mesh = ndhalo.Mesh.from_meshio(comm, meshes.square(4, periodic=True))
    assert mesh.seams == [ndhalo.Isometry.shift([1]), ndhalo.Isometry.shift([0, 1])]
    owned = mesh.cells.owned_len
    assert_array_equal(mesh.cell_graph.neighbours.lengths[:owned], mesh.cell_nodes.lengths[:owned])
    centres = ndhalo.MeshField(mesh.cells, "f8", 3)
    centres.set_transforms(mesh.seams)
    centres.owned = mesh.centres()
    centres.exchange()
    assert_allclose(centres.local, [mesh.positions[own].mean(0) for own in mesh.cell_nodes])
    assert not ndhalo.Mesh.from_meshio(comm, meshes.square(4, True), periodic=False).seams


@on_ranks(2)
def test_each_rank_may_list_part_of_a_mesh(comm):
    part, ids = ndhalo.MeshPart(), np.arange(3) + 2 * comm.rank
    part.add_nodes(ids, ids / 2, tags=ids)
    part.add_cells(ids[:2], "line", [ids[:2], ids[1:]], tags=5)
    part.tag_facets([[0]] if comm.rank == 1 else [], 8)
    mesh = ndhalo.Mesh(comm, part, "vertex", layers=1)
    mesh = mesh.migrate(ndhalo.partition.metis(mesh.cell_graph, weights=[1, 1]))
    assert_array_equal(mesh.positions[:, 0], mesh.node_tags / 2)
    cells, corners = mesh.facets()
    assert_array_equal(
        mesh.nodes.ids[corners.values], mesh.cells.ids[cells] + np.arange(len(cells)) % 2
    )
    assert mesh.facet_tags.values.tolist() == ([[0, 8]] if 0 in mesh.cells.ids else [])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@on_ranks(1)
def test_seams_transform_entries_both_ways(comm, dtype):
    own, image = 2 * comm.rank, 2 * comm.rank + 1
    entries = ndhalo.IndexMap(comm, [own], [image], periodic=[(image, own, 0)])
    assert entries.crossings[:, 0].tolist() == [0, 1]
    quarter = ndhalo.Isometry.rotation([0, 0, 1], np.pi / 2, centre=[5, 5]).for_vectors()
    for transform in [quarter, (lambda v: [-v[1], v[0]], lambda v: [v[1], -v[0]])]:
        field, lists = ndhalo.MeshField(entries, dtype, 2), ndhalo.RaggedField(entries, dtype, 2)
        field.set_transforms([transform])
        field.owned = [1, 2]
        field.exchange()
        field.reduce()
        assert_allclose(field.local, [[2, 4], [-2, 1]])
        lists.set_transforms([transform])
        lists[1] = [[-2, 1], [-4, 3]]
        lists.hand_over()
        assert_allclose(lists[0], [[1, 2], [3, 4]])


@pytest.mark.parametrize(("dtype", "shape"), [("i2", ()), ("f8", (3,)), (RECORD, ())])
@on_ranks()
def test_lists_are_exchanged_handed_over_and_moved(comm, dtype, shape):
    graph = ring(comm)
    entries, field = graph.vertices, ndhalo.RaggedField(graph.vertices, dtype, shape)
    whole = [random_values(id, (id % 3, *shape), dtype) for id in range(4 * comm.size)]

    def check(lists, ids):
        for own, id in zip(lists, ids, strict=True):
            assert_array_equal(own, whole[id], strict=True)

    field.owned = [whole[id] for id in entries.ids[:4]]
    field.exchange()
    check(field, entries.ids)
    dealt = graph.migrate(entries.ids[:4] % comm.size).vertices
    check(field.moved_to(dealt).owned, dealt.ids[:4])
    check(
        ndhalo.Migration.between(entries, dealt).apply_lists(field.owned, dtype, shape),
        dealt.ids[:4],
    )

    field.clear_ghosts()
    item, before = random_values(7, (1, *shape), dtype), field.owned.lengths
    field.append([4, 5], np.concatenate([item, item]).astype(dtype))
    field.hand_over()
    assert_array_equal(field.local.lengths, [*(before + np.array([0, 0, 1, 1])), 0, 0])
    assert_array_equal(field[3][-1:], item)
    assert not field[3].flags.writeable


@on_ranks()
def test_shared_nodes_combine_their_copies(comm):
    nodes = ndhalo.SharedNodes(comm, [100, comm.rank, 100])
    mass = np.ones(3)
    nodes.combine(mass)
    assert mass.tolist() == [2 * comm.size, 1, 2 * comm.size]
    assert nodes.global_len == comm.size + 1
    numbers = ndhalo.Migration(comm, [0] * nodes.is_owned.sum()).apply(
        nodes.numbers[nodes.is_owned]
    )
    assert numbers.tolist() == (list(range(comm.size + 1)) if comm.rank == 0 else [])
    assert nodes.owners[1] == comm.rank


@on_ranks()
def test_a_curve_cuts_points_by_weight(comm):
    points = np.arange(2 * comm.size) if comm.rank == 0 else []
    ranks = ndhalo.partition.curve(comm, points, [3] * len(points))
    assert_array_equal(ranks, np.asarray(points) // 2)


@on_ranks()
def test_bad_meshes_are_refused_on_every_rank(comm, shared_folder):
    with refused("missing.msh", "No such file"):
        ndhalo.Mesh.from_meshio(comm, shared_folder / "missing.msh")
    if comm.rank == 0:
        (shared_folder / "cut.msh").write_text("$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\nx")
        (shared_folder / "empty.msh").touch()
    with refused("empty.msh", "the file is empty"):
        ndhalo.Mesh.from_meshio(comm, shared_folder / "empty.msh")
    with refused("cannot read the mesh", "cut.msh"):
        ndhalo.Mesh.from_meshio(comm, shared_folder / "cut.msh")
    with refused("meshio.Mesh"):
        ndhalo.Mesh.from_meshio(comm, 5)
    with refused("'best'", '"metis", "curve"'):
        ndhalo.Mesh.from_meshio(comm, meshes.square(2), partition="best")
    with refused("'tri'", '"triangle"'):
        ndhalo.MeshPart().add_cells([0], "tri", [[0, 1, 2]])
    with refused("`positions` has 1 items for 2 ids"):
        ndhalo.MeshPart().add_nodes([0, 1], [[0, 0]])
    with refused("changes lengths"):
        ndhalo.Isometry(2 * np.eye(3))
    with refused("`axis` is zero"):
        ndhalo.Isometry.rotation([0, 0, 0], 1)
    with refused("ghost id 99"):
        ndhalo.IndexMap(comm, [comm.rank], [99])
    entries = ring(comm).vertices
    with refused("ranks differ"):
        ndhalo.RaggedField(entries, "i8" if comm.rank else "f8")
    with refused("`Isometry`", "int64"):
        ndhalo.MeshField(entries, "i8").set_transforms([ndhalo.Isometry.shift([1])])
    with refused("no entry 6", "below 6"):
        ndhalo.RaggedField(entries).append([6], [1.0])
    with refused("offsets"):
        ndhalo.Graph(comm, [comm.rank], ndhalo.Ragged(np.array([0, 9]), np.array([0])))


@pytest.mark.parametrize("what", ["vector", "plate", "block", "surface", "solid"])
@on_ranks()
def test_a_plot_has_a_colour_for_each_rank(comm, what, shared_folder):
    if what in ("surface", "solid"):
        mesh = meshes.square(4) if what == "surface" else meshes.cube(3)
        ax = ndhalo.plot_owners(ndhalo.Mesh.from_meshio(comm, mesh))
    else:
        shape = {"vector": 9, "plate": (6, 8), "block": (6, 6, 6)}[what]
        ax = ndhalo.plot_owners(ndhalo.DistributedArray(comm, shape))
    assert (ax is not None) == (comm.rank == 0)
    if ax is not None:
        ax.figure.savefig(shared_folder / "owners.png", dpi=20)
        (polygons,) = ax.collections
        assert len(np.unique(polygons.get_facecolor(), axis=0)) == comm.size
        counts = {"vector": comm.size, "plate": comm.size, "block": 6 * comm.size, "surface": 24}
        assert len(polygons.get_paths()) == counts.get(what) or what == "solid"
