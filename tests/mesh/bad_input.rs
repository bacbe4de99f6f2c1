//! Bad input is an error on every rank that names the id and the ranks, and the job goes on.

use itertools::Itertools;
use ndhalo::ErrorKind::{InvalidArgument, Mismatch};
use ndhalo::{
    Adjacency, CellKind, Communicator, Graph, IndexMap, Isometry, MAX_LAYERS, MAX_SEAMS, Mesh,
    MeshField, MeshPart, Migration, PeriodicPair, Ragged, RaggedField, Result, UnstructuredHalo,
    partition,
};

use crate::common::{assert_error, on_ranks};

const RANKS: usize = 3;
const SHIFT: Isometry = Isometry::shift([3.0, 0.0, 0.0]);

/// After its errors, the ranks must still be in step.
fn on_three(body: &(dyn Fn(&Communicator) -> Result<()> + Sync)) {
    on_ranks(RANKS, |comm| body(comm).and_then(|()| comm.barrier()));
}

/// The `items` on one rank, and none on the others.
fn only_on<T: Clone>(comm: &Communicator, rank: usize, items: &[T]) -> Vec<T> {
    if comm.rank() == rank { items.to_vec() } else { Vec::new() }
}

/// Rank `r` owns id `50 + r`.
fn own_id(comm: &Communicator) -> u64 {
    50 + comm.rank() as u64
}

/// A line of the cells 50 to 52 and the nodes 100 to 103, to which `rank` adds something.
fn line_with(
    comm: &Communicator,
    rank: usize,
    add: fn(&mut MeshPart) -> &mut MeshPart,
) -> Result<Mesh> {
    let (mut part, nodes) = (MeshPart::new(), [50, 51].map(|first| first + own_id(comm)));
    nodes.iter().for_each(|&id| _ = part.add_node(id, [id as f64, 0.0, 0.0], 0));
    part.add_cell(own_id(comm), CellKind::Line, &nodes, 0);
    if comm.rank() == rank {
        add(&mut part);
    }
    Mesh::new(comm, &part, Adjacency::Facet, 1)
}

fn no_edges(vertices: usize) -> Ragged<u64> {
    (0..vertices).map(|_| []).collect()
}

#[test]
fn an_id_with_two_owners() {
    on_three(&|comm| {
        let owned = [vec![own_id(comm)], only_on(comm, 2, &[51])].concat();
        let phrases = ["51 is owned twice", "rank 1", "rank 2"];
        assert_error(
            UnstructuredHalo::from_global_ids(comm, &owned, &[]),
            InvalidArgument,
            &phrases,
        );
        assert_error(IndexMap::new(comm, &owned, &[]), InvalidArgument, &phrases);
        assert_error(
            Graph::new(comm, &owned, &no_edges(owned.len()), 0),
            InvalidArgument,
            &phrases,
        );
        let mesh = line_with(comm, 2, |part| part.add_cell(51, CellKind::Line, &[100, 103], 0));
        assert_error(mesh, InvalidArgument, &phrases);
        let twice_here = IndexMap::new(comm, &only_on(comm, 1, &[u64::MAX; 2]), &[]);
        assert_error(twice_here, InvalidArgument, &[&u64::MAX.to_string(), "rank 1"]);
        Ok(())
    });
}

#[test]
fn a_ghost_that_nobody_owns() {
    on_three(&|comm| {
        let (owned, ghosts) = ([own_id(comm)], only_on(comm, 1, &[50, 777]));
        let phrases = ["777", "rank 1", "owned by no rank"];
        let halo = UnstructuredHalo::from_global_ids(comm, &owned, &ghosts);
        assert_error(halo, InvalidArgument, &phrases);
        assert_error(IndexMap::new(comm, &owned, &ghosts), InvalidArgument, &phrases);
        let edges = [ghosts].into_iter().collect();
        for layers in [0, 2] {
            assert_error(Graph::new(comm, &owned, &edges, layers), InvalidArgument, &phrases);
        }
        Ok(())
    });
}

#[test]
fn a_cell_that_names_a_missing_node() {
    on_three(&|comm| {
        let corner = line_with(comm, 2, |part| part.add_cell(9, CellKind::Line, &[103, 777], 0));
        assert_error(corner, InvalidArgument, &["cell 9", "rank 2", "node 777"]);
        let middle = line_with(comm, 1, |part| part.add_cell(9, CellKind::Line, &[100, 103, 0], 0));
        assert_error(middle, InvalidArgument, &["cell 9", "rank 1", "node 0"]);
        Ok(())
    });
}

#[test]
fn cells_nodes_and_tags_that_do_not_fit() {
    on_three(&|comm| {
        let short = line_with(comm, 1, |part| part.add_cell(9, CellKind::Prism, &[100, 101], 0));
        assert_error(short, InvalidArgument, &["rank 1", "cell 9", "6 corners"]);
        let moved = line_with(comm, 2, |part| part.add_node(100, [0.0; 3], 0));
        assert_error(moved, InvalidArgument, &["node 100", "rank 0", "rank 2"]);
        let stray = line_with(comm, 2, |part| part.tag_facet(&[100, 103], 1));
        assert_error(stray, InvalidArgument, &["rank 2", "[100, 103]", "no cell"]);
        let empty = line_with(comm, 1, |part| part.tag_facet(&[], 1));
        assert_error(empty, InvalidArgument, &["rank 1", "corners"]);
        Ok(())
    });
}

#[test]
fn a_periodic_pair_with_one_half_missing() {
    on_three(&|comm| {
        let phrases = ["rank 2", "no rank has id 777"];
        let no_image = line_with(comm, 2, |part| part.add_seam(SHIFT, [(777, 100)]));
        assert_error(no_image, InvalidArgument, &phrases);
        let no_source = line_with(comm, 2, |part| part.add_seam(SHIFT, [(103, 777)]));
        assert_error(no_source, InvalidArgument, &phrases);
        for (image, source, ghost) in [(777, 50, 51), (60, 777, 60)] {
            let pairs = only_on(comm, 2, &[PeriodicPair { image, source, seam: 0 }]);
            let map = IndexMap::periodic(comm, &[own_id(comm)], &[ghost], &pairs);
            assert_error(map, InvalidArgument, &phrases);
        }
        Ok(())
    });
}

#[test]
fn periodic_pairs_that_cannot_hold() {
    on_three(&|comm| {
        let both_ways = line_with(comm, 1, |part| part.add_seam(SHIFT, [(103, 100), (100, 103)]));
        assert_error(both_ways, InvalidArgument, &["id 10", "rank 1", "contradict"]);
        let two_images = line_with(comm, 1, |part| part.add_seam(SHIFT, [(103, 100), (102, 100)]));
        assert_error(two_images, InvalidArgument, &["102", "103", "rank 1", "same place"]);
        let two_sources = line_with(comm, 2, |part| part.add_seam(SHIFT, [(103, 100), (103, 101)]));
        assert_error(two_sources, InvalidArgument, &["100", "101", "rank 2", "same place"]);

        let map = |image, seam| {
            let pairs = only_on(comm, 0, &[PeriodicPair { image, source: 50, seam }]);
            IndexMap::periodic(comm, &[own_id(comm)], &[image], &pairs)
        };
        assert_error(map(52, 0), InvalidArgument, &["id 52", "id 50", "rank 2 owns"]);
        for seam in [MAX_SEAMS, usize::MAX] {
            assert_error(map(60, seam), InvalidArgument, &["rank 0", "too high a seam"]);
        }
        let mut field = MeshField::<f64>::zeros(&map(60, 1)?, 4)?;
        assert_error(field.set_transforms([SHIFT]), InvalidArgument, &["2 periodic seams"]);
        assert_error(field.set_transforms([SHIFT; 2]), InvalidArgument, &["does not suit"]);
        Ok(())
    });
}

#[test]
fn a_failed_migration_changes_nothing() {
    on_three(&|comm| {
        let mesh = line_with(comm, 0, |part| part.tag_facet(&[100], 8))?;
        let before = format!("{mesh:?}");
        for rank in [RANKS, usize::MAX] {
            let destinations = [if comm.rank() == 1 { rank } else { 0 }];
            let phrases = ["rank 1", "id 51", &format!("is rank {rank}")];
            assert_error(mesh.migrate(&destinations), InvalidArgument, &phrases);
            assert_error(mesh.cell_graph().migrate(&destinations), InvalidArgument, &phrases);
            let migration = Migration::new(comm, &destinations);
            assert_error(migration, InvalidArgument, &["rank 1", "entry 0", phrases[2]]);
        }
        let too_few = mesh.migrate(&only_on(comm, 0, &[0]));
        assert_error(too_few, InvalidArgument, &["rank 1", "`destinations` has 0"]);
        assert_eq!(format!("{mesh:?}"), before);
        assert_eq!(mesh.migrate(&[2])?.cells().ids(), only_on(comm, 2, &[50, 51, 52]));
        Ok(())
    });
}

#[test]
fn a_migration_refuses_wrong_values_and_then_works() {
    on_three(&|comm| {
        let mut migration = Migration::new(comm, &[0])?;
        let len = if comm.rank() == 2 { 2 } else { 1 };
        assert_error(migration.apply(&vec![0u64; len]), InvalidArgument, &["rank 2", "length 2"]);
        assert_error(
            migration.apply_lists(&no_edges(len)),
            InvalidArgument,
            &["rank 2", "2 lists"],
        );
        let mixed = match comm.rank() {
            1 => migration.apply(&[0i64]).map(drop),
            _ => migration.apply(&[0u64]).map(drop),
        };
        assert_error(mixed, Mismatch, &["element type"]);
        assert_eq!(migration.apply(&[own_id(comm)])?, only_on(comm, 0, &[50, 51, 52]));
        Ok(())
    });
}

#[test]
fn a_move_between_maps_of_different_ids() {
    on_three(&|comm| {
        let fewer = IndexMap::new(comm, &[own_id(comm)], &[])?;
        let more =
            IndexMap::new(comm, &[vec![own_id(comm)], only_on(comm, 1, &[777])].concat(), &[])?;
        for (from, to) in [(&fewer, &more), (&more, &fewer)] {
            let phrases = ["id 777", "rank 1"];
            assert_error(MeshField::<u8>::zeros(from, 1)?.moved_to(to), InvalidArgument, &phrases);
            assert_error(RaggedField::<u8>::new(from)?.moved_to(to), InvalidArgument, &phrases);
        }
        Ok(())
    });
}

#[test]
fn items_of_no_size() {
    on_three(&|comm| {
        let map = IndexMap::new(comm, &[own_id(comm)], &[50])?;
        assert_error(RaggedField::<()>::new(&map), InvalidArgument, &["no size"]);
        let moved = Migration::new(comm, &[0])?.apply_lists(&[[()]].into_iter().collect());
        assert_error(moved, InvalidArgument, &["no size"]);
        assert_error(MeshField::<f64>::zeros(&map, 0), InvalidArgument, &["`per_entry`"]);
        Ok(())
    });
}

#[test]
fn ranks_that_disagree() {
    on_three(&|comm| {
        let (owned, odd_one) = ([own_id(comm)], usize::from(comm.rank() == 1));
        assert_error(Graph::new(comm, &owned, &no_edges(1), odd_one), Mismatch, &["`layers`"]);
        let adjacency = [Adjacency::Facet, Adjacency::Vertex][odd_one];
        assert_error(Mesh::new(comm, &MeshPart::new(), adjacency, 1), Mismatch, &["`adjacency`"]);
        let mut part = MeshPart::new();
        part.add_seam([SHIFT, SHIFT.for_vectors()][odd_one], []);
        assert_error(Mesh::new(comm, &part, Adjacency::Facet, 1), Mismatch, &["ranks 0 and 1"]);

        let maps = [IndexMap::new(comm, &owned, &[50])?, IndexMap::new(comm, &[!owned[0]], &[])?];
        assert_error(maps[0].halo_to_layer(odd_one), Mismatch, &["`layer`"]);
        assert_error(MeshField::<u8>::zeros(&maps[0], 1 + odd_one), Mismatch, &["`per_entry`"]);
        assert_error(MeshField::<u8>::zeros(&maps[odd_one], 1), Mismatch, &["index map"]);
        let fields: Vec<_> = maps.iter().map(|map| MeshField::<u8>::zeros(map, 1)).try_collect()?;
        assert_error(fields[odd_one].gather(0), Mismatch, &["index map"]);
        Ok(())
    });
}

#[test]
fn arguments_of_the_wrong_size() {
    on_three(&|comm| {
        let (owned, len) = ([own_id(comm)], if comm.rank() == 2 { 2 } else { 1 });
        let lists = Graph::new(comm, &owned, &no_edges(len), 1);
        assert_error(lists, InvalidArgument, &["rank 2", "`neighbours` has 2"]);
        let deep = Graph::new(comm, &owned, &no_edges(1), MAX_LAYERS + 1);
        assert_error(deep, InvalidArgument, &["`layers`"]);
        let weights = partition::curve(comm, &[[0.0; 3]], Some(&vec![1; len]));
        assert_error(weights, InvalidArgument, &["rank 2", "`weights` has 2"]);
        let nan = partition::curve(comm, &only_on(comm, 1, &[[0.0; 3], [f64::NAN; 3]]), None);
        assert_error(nan, InvalidArgument, &["rank 1", "point 1"]);

        let mut field = MeshField::<u8>::zeros(&IndexMap::new(comm, &owned, &[])?, 2)?;
        assert_error(
            field.scatter(Some(&[1; 5]), 1),
            InvalidArgument,
            &["rank 1", "`whole` has 5"],
        );
        assert_error(field.scatter(None, 1), InvalidArgument, &["rank 1"]);
        assert_error(field.gather(RANKS), InvalidArgument, &["`root`"]);
        assert_eq!(field.local(), [0; 2]);
        Ok(())
    });
}
