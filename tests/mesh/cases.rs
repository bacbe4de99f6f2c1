//! Small inputs with known results, of kinds that have broken halo codes.

use itertools::Itertools;
use ndhalo::{
    Adjacency, CellKind, Communicator, Graph, IndexMap, Mesh, MeshField, MeshPart, Result,
    SharedNodes, UnstructuredHalo, ops,
};

use crate::common::on_ranks;

/// Each rank has the cell with its number, and rank 0 all nodes.
fn one_cell_each(
    comm: &Communicator,
    cells: &[(CellKind, &[u64])],
    adjacency: Adjacency,
) -> Result<Mesh> {
    let mut part = MeshPart::new();
    for &id in cells.iter().flat_map(|cell| cell.1).filter(|_| comm.rank() == 0) {
        part.add_node(id, [id as f64, 0.0, 0.0], 0);
    }
    let (kind, nodes) = cells[comm.rank()];
    Mesh::new(comm, part.add_cell(comm.rank() as u64, kind, nodes, 0), adjacency, 1)
}

fn ids_of_layer(map: &IndexMap, layer: usize) -> &[u64] {
    &map.ids()[map.layer(layer)]
}

#[test]
fn forty_thousand_ghosts_from_one_rank() {
    on_ranks(2, |comm| {
        let ids_of = |rank: usize| (0..40_000).map(|n| 2 * n + rank as u64).collect_vec();
        let (owned, ghosts) = (ids_of(comm.rank()), ids_of(1 - comm.rank()));
        let mut values = [owned.clone(), vec![0; ghosts.len()]].concat();
        UnstructuredHalo::from_global_ids(comm, &owned, &ghosts)?.exchange(&mut values)?;
        assert!(values == [owned, ghosts].concat());
        Ok(())
    });
}

#[test]
fn two_layers_of_a_path() {
    on_ranks(3, |comm| {
        let ids = [0, 1, 2].map(|n| 3 * comm.rank() as u64 + n);
        let neighbours = ids.iter().map(|&id| (0..9).filter(move |&other| id.abs_diff(other) == 1));
        let graph = Graph::new(comm, &ids, &neighbours.collect(), 2)?;
        let expected: [[&[u64]; 2]; 3] = [[&[3], &[4]], [&[2, 6], &[1, 7]], [&[5], &[4]]];
        assert_eq!([1, 2].map(|n| ids_of_layer(graph.vertices(), n)), expected[comm.rank()]);
        Ok(())
    });
}

#[test]
fn four_quads_have_two_ghosts_by_facet_and_three_by_vertex() {
    on_ranks(4, |comm| {
        let corners = [0, 1, 3, 4].map(|first| [first, first + 1, first + 4, first + 3]);
        let cells = corners.each_ref().map(|corners| (CellKind::Quadrilateral, &corners[..]));
        let own = comm.rank() as u64;
        let by_facet = one_cell_each(comm, &cells, Adjacency::Facet)?;
        assert_eq!(
            ids_of_layer(by_facet.cells(), 1),
            [[1, 2], [0, 3], [0, 3], [1, 2]][comm.rank()]
        );
        let by_vertex = one_cell_each(comm, &cells, Adjacency::Vertex)?;
        assert_eq!(
            ids_of_layer(by_vertex.cells(), 1),
            (0..4).filter(|&id| id != own).collect_vec()
        );
        Ok(())
    });
}

#[test]
fn ghosts_that_touch_nothing_local() {
    on_ranks(2, |comm| {
        let (own, other) = (comm.rank(), 1 - comm.rank());
        let mut field = MeshField::zeros(&IndexMap::new(comm, &[own as u64], &[other as u64])?, 1)?;
        field.owned_mut()[0] = [10, 20][own];
        field.exchange()?;
        assert_eq!(field.local(), [[10, 20], [20, 10]][own]);
        Ok(())
    });
}

#[test]
fn copies_on_three_ranks_do_not_drift() {
    on_ranks(3, |comm| {
        // Each order of addition rounds differently.
        let mut value = [[1e16f64, 1.0, -1e16 + 2.0][comm.rank()]];
        SharedNodes::new(comm, &[42])?.combine(&mut value, ops::Plus)?;
        assert!((2.0..=4.0).contains(&value[0]));
        assert_eq!(comm.all_gather(&[value[0].to_bits()])?, [value[0].to_bits(); 3]);
        Ok(())
    });
}

#[test]
fn a_collapsed_face_meets_a_triangle_whichever_corner_repeats() {
    on_ranks(2, |comm| {
        for [a, b, c] in [[0, 1, 2], [1, 2, 0], [2, 0, 1]] {
            let wedge = (CellKind::Hexahedron, &[a, b, c, c, 3, 4, 5, 5][..]);
            let cells = [wedge, (CellKind::Tetrahedron, &[0, 1, 2, 6])];
            let mesh = one_cell_each(comm, &cells, Adjacency::Facet)?;
            assert_eq!(ids_of_layer(mesh.cells(), 1), [1 - comm.rank() as u64]);
        }
        Ok(())
    });
}

#[test]
fn an_edge_collapsed_to_a_point_joins_no_cells_by_facet() {
    on_ranks(2, |comm| {
        let cells = [&[0, 0, 1, 2][..], &[0, 0, 3, 4]].map(|at| (CellKind::Quadrilateral, at));
        assert_eq!(one_cell_each(comm, &cells, Adjacency::Facet)?.cells().local_len(), 1);
        assert_eq!(one_cell_each(comm, &cells, Adjacency::Vertex)?.cells().local_len(), 2);
        Ok(())
    });
}

#[test]
fn a_mesh_with_nothing_in_it() {
    on_ranks(3, |comm| {
        let mesh = Mesh::new(comm, &MeshPart::new(), Adjacency::Vertex, 2)?.migrate(&[])?;
        assert_eq!((mesh.cells().local_len(), mesh.nodes().local_len()), (0, 0));
        let whole = MeshField::<f64>::zeros(mesh.nodes(), 3)?.gather(1)?;
        assert_eq!(whole, (comm.rank() == 1).then(Vec::new));
        Ok(())
    });
}
