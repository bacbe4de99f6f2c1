//! Which rank owns which box of a global array.

use std::ops::Range;
use std::sync::Arc;

use super::directory::{Cells, Directory, meet};
use super::grid::{Nodes, ProcessGrid};
use super::partition::Partition;
use crate::error::ensure;
use crate::{Communicator, Result, ops};

/// The most axes that an array may have.
pub const MAX_AXES: usize = 16;

/// Coordinates past the ends of an axis must fit a signed number.
pub(crate) const MAX_CELLS: usize = isize::MAX as usize / 8;

/// A global shape, divided into one box of cells a rank. A box may be empty. Clones are cheap.
///
/// ```
/// ndhalo::run(4, |comm| {
///     let cells = ndhalo::Decomposition::with_grid(comm, &[10, 6], &[2, 2])?;
///     if comm.rank() == 1 {
///         assert_eq!(cells.owned_ranges(), [0..5, 3..6]);
///     }
///     assert_eq!(cells.owner(&[9, 0])?, Some(2));
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Decomposition(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    comm: Communicator,
    /// The same on all ranks, and on no other decomposition.
    id: u64,
    shape: Vec<usize>,
    owned: Cells,
    owners: Owners,
}

#[derive(Debug)]
enum Owners {
    Grid(ProcessGrid),
    Boxes(Directory),
    Single(usize),
}

impl Decomposition {
    /// Divides `shape` evenly over a process grid that cuts the least surface and keeps neighbours
    /// on one node. **Collective.**
    pub fn new(comm: &Communicator, shape: &[usize]) -> Result<Self> {
        Self::cutting(comm, shape, &vec![true; shape.len()])
    }

    /// As [`new`](Self::new), sparing the axes that are not `wanted` where it can.
    pub(crate) fn cutting(comm: &Communicator, shape: &[usize], wanted: &[bool]) -> Result<Self> {
        let nodes = nodes_of(comm)?;
        let grid =
            check_shape(shape).map(|()| ProcessGrid::chosen(shape, wanted, comm.size(), nodes));
        Self::on_grid(comm, "`shape` or `bounds`", grid)
    }

    /// Divides each axis evenly into `grid[axis]` blocks; the first blocks take the remainder.
    /// Ranks hold them in row-major order, as in an MPI Cartesian communicator. **Collective.**
    pub fn with_grid(comm: &Communicator, shape: &[usize], grid: &[usize]) -> Result<Self> {
        let axes = shape.iter().zip(grid).map(|(&len, &blocks)| Partition::even(len, blocks));
        let checked =
            check_shape(shape).and_then(|()| check_grid(comm, shape.len(), grid, "`grid`"));
        Self::on_grid(
            comm,
            "`shape` or `grid`",
            checked.map(|()| ProcessGrid::row_major(axes.collect())),
        )
    }

    /// Divides each axis into blocks of the given sizes, which may be zero. Ranks hold them in
    /// row-major order. **Collective.**
    pub fn with_blocks(comm: &Communicator, sizes: &[impl AsRef<[usize]>]) -> Result<Self> {
        let grid = ProcessGrid::row_major(
            sizes.iter().map(|sizes| Partition::given(sizes.as_ref())).collect(),
        );
        let checked = check_shape(&grid.shape())
            .and_then(|()| check_grid(comm, sizes.len(), &grid.counts(), "the grid of `sizes`"));
        Self::on_grid(comm, "`sizes`", checked.map(|()| grid))
    }

    /// Lets each rank name its own box. Boxes must not overlap, and may leave holes: a ghost over a
    /// hole is never written. **Collective.**
    pub fn from_boxes(
        comm: &Communicator,
        shape: &[usize],
        owned: &[Range<usize>],
    ) -> Result<Self> {
        let check = || {
            check_shape(shape)?;
            let fits =
                |(range, &len): (&Range<usize>, _)| range.start <= range.end && range.end <= len;
            ensure!(
                owned.len() == shape.len() && owned.iter().zip(shape).all(fits),
                InvalidArgument,
                "`owned` is {owned:?}, which is no box in the shape {shape:?}; give one range within each axis"
            );
            Ok(owned.to_vec())
        };
        let (owned, id) = comm.agree_on("`shape`", &shape, check())?;
        let owners = Owners::Boxes(Directory::new(comm, shape, &owned)?);
        Ok(Self(Arc::new(Parts { comm: comm.clone(), id, shape: shape.to_vec(), owned, owners })))
    }

    /// Gives rank `root` the whole array. **Collective.**
    pub fn on_rank(comm: &Communicator, shape: &[usize], root: usize) -> Result<Self> {
        let checked = check_shape(shape).and_then(|()| comm.check_rank(root, "`root`"));
        let ((), id) = comm.agree_on("`shape` or `root`", &(shape, root), checked)?;
        let owned =
            shape.iter().map(|&len| if comm.rank() == root { 0..len } else { 0..0 }).collect();
        Ok(Self(Arc::new(Parts {
            comm: comm.clone(),
            id,
            shape: shape.to_vec(),
            owned,
            owners: Owners::Single(root),
        })))
    }

    /// The same boxes with one more cell at the end of `axis`: the faces or nodes of these cells.
    /// A periodic axis has as many faces as cells, and needs no staggering. **Collective.**
    pub fn staggered(&self, axis: usize) -> Result<Self> {
        let (comm, mut shape) = (self.comm(), self.shape().to_vec());
        let check = || {
            ensure!(
                shape.get(axis).is_some_and(|&len| len > 0),
                InvalidArgument,
                "`axis` is {axis}, but the shape is {shape:?}; name an axis that has cells"
            );
            Ok(())
        };
        comm.agree_on("the decomposition or `axis`", &(self.id(), axis), check())?;
        shape[axis] += 1;
        match &self.0.owners {
            Owners::Grid(grid) => {
                let mut grid = grid.clone();
                grid.axes[axis] = grid.axes[axis].staggered();
                Self::on_grid(comm, "`axis`", check_shape(&shape).map(|()| grid))
            }
            Owners::Boxes(_) => {
                let mut owned = self.0.owned.clone();
                if !owned[axis].is_empty() && owned[axis].end + 1 == shape[axis] {
                    owned[axis].end += 1;
                }
                Self::from_boxes(comm, &shape, &owned)
            }
            Owners::Single(root) => Self::on_rank(comm, &shape, *root),
        }
    }

    fn on_grid(comm: &Communicator, arguments: &str, grid: Result<ProcessGrid>) -> Result<Self> {
        let (grid, id) = comm.agree_on(arguments, &grid.as_ref().ok().cloned(), grid)?;
        let (shape, owned) = (grid.shape(), grid.cells_of(comm.rank()));
        Ok(Self(Arc::new(Parts {
            comm: comm.clone(),
            id,
            shape,
            owned,
            owners: Owners::Grid(grid),
        })))
    }

    /// The ranks that share the array.
    pub fn comm(&self) -> &Communicator {
        &self.0.comm
    }

    /// The global shape.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The global indices that this rank owns, along each axis.
    pub fn owned_ranges(&self) -> &[Range<usize>] {
        &self.0.owned
    }

    /// The blocks along each axis, if the boxes form a grid.
    pub fn process_grid(&self) -> Option<Vec<usize>> {
        match &self.0.owners {
            Owners::Grid(grid) => Some(grid.counts()),
            Owners::Boxes(_) | Owners::Single(_) => None,
        }
    }

    /// The rank that owns a cell, or `None` in a hole. **Collective** if the decomposition was
    /// built [`from_boxes`](Self::from_boxes); ranks may ask about different cells.
    pub fn owner(&self, index: &[usize]) -> Result<Option<usize>> {
        let checked = self.check_index(index).map_err(|error| error.on_rank(self.comm().rank()));
        let cell = checked.as_ref().ok().map(|()| index.iter().map(|&at| at..at + 1).collect());
        let owners = self.owners_of(cell.as_slice())?;
        checked.map(|()| owners[0].first().map(|&(rank, _)| rank))
    }

    pub(crate) fn check_index(&self, index: &[usize]) -> Result<()> {
        let shape = self.shape();
        ensure!(
            index.len() == shape.len() && index.iter().zip(shape).all(|(at, len)| at < len),
            InvalidArgument,
            "`index` is {index:?}, which is outside the shape {shape:?}; use a global index within it"
        );
        Ok(())
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// For each query, the ranks whose boxes meet it, with those boxes. Collective.
    pub(super) fn owners_of(&self, queries: &[Cells]) -> Result<Vec<Vec<(usize, Cells)>>> {
        let candidates = match &self.0.owners {
            Owners::Grid(grid) => {
                let owners = |query: &Cells| {
                    grid.owners(query).map(|rank| (rank, grid.cells_of(rank))).collect()
                };
                return Ok(queries.iter().map(owners).collect());
            }
            Owners::Boxes(directory) => directory.owners(self.comm(), queries)?,
            Owners::Single(root) => {
                [(*root, self.shape().iter().map(|&len| 0..len).collect())].into()
            }
        };
        let owners = |query: &Cells| {
            candidates
                .iter()
                .filter(|(_, cells)| meet(query, cells))
                .map(|(&rank, cells)| (rank, cells.clone()))
                .collect()
        };
        Ok(queries.iter().map(owners).collect())
    }
}

pub(super) fn cell_count(shape: &[usize]) -> Option<usize> {
    // Zero counts as one, so that no stride overflows either.
    shape
        .iter()
        .try_fold(1usize, |cells, &len| cells.checked_mul(len.max(1)))
        .filter(|&cells| cells <= MAX_CELLS)
}

fn check_shape(shape: &[usize]) -> Result<()> {
    let axes = shape.len();
    ensure!(
        (1..=MAX_AXES).contains(&axes),
        InvalidArgument,
        "`shape` has {axes} axes; use 1 to {MAX_AXES}"
    );
    ensure!(
        cell_count(shape).is_some(),
        InvalidArgument,
        "`shape` is {shape:?}, whose size overflows; use at most {MAX_CELLS} cells"
    );
    Ok(())
}

fn check_grid(comm: &Communicator, axes: usize, grid: &[usize], argument: &str) -> Result<()> {
    let blocks = grid.iter().try_fold(1usize, |blocks, &count| blocks.checked_mul(count));
    ensure!(
        grid.len() == axes && blocks == Some(comm.size()),
        InvalidArgument,
        "{argument} is {grid:?}, which does not fit {} ranks on {axes} axes; give one count an axis, with the number of ranks as their product",
        comm.size()
    );
    Ok(())
}

/// How the ranks lie on nodes, if all nodes follow one pattern. Collective.
fn nodes_of(comm: &Communicator) -> Result<Nodes> {
    let here = comm.ranks_on_node();
    let (ranks_each, first) = (here.len(), here[0]);
    let steps_by = |step| here.windows(2).all(|pair| pair[1] == pair[0] + step);
    let nodes = comm.size() / ranks_each;
    let filled = steps_by(1) && first.is_multiple_of(ranks_each);
    let dealt = steps_by(nodes) && first < nodes;
    let mut least = [ranks_each, !ranks_each, filled.into(), dealt.into()];
    comm.all_reduce_in_place(&mut least, ops::Min)?;
    let [fewest, inverted_most, filled, dealt] = least;
    let regular = fewest == !inverted_most && filled + dealt > 0;
    Ok(if regular { Nodes { ranks_each, round_robin: filled == 0 } } else { Nodes::IGNORED })
}
