//! A periodic span whose right values are known in every round, for tests about something else.

use ndhalo::{Communicator, HaloBounds, Result, Route, SpanHalo};

/// Each rank owns twice `width` cells, so no cell is sent twice and every route is open.
pub struct Ring {
    pub halo: SpanHalo,
    width: usize,
    first_cell: usize,
    global_len: usize,
}

impl Ring {
    pub fn new(comm: &Communicator, width: usize) -> Result<Self> {
        let global_len = 2 * width * comm.size();
        let halo = SpanHalo::new(comm, global_len, HaloBounds::periodic(width))?;
        Ok(Self { halo, width, first_cell: 2 * width * comm.rank(), global_len })
    }

    /// The owned cells of `round`, between ghosts of zero.
    pub fn field(&self, round: usize) -> Vec<u64> {
        let mut values: Vec<u64> = self.exchanged(round).collect();
        values[..self.width].fill(0);
        values[3 * self.width..].fill(0);
        values
    }

    #[track_caller]
    pub fn assert_exchanged(&self, values: &[u64], round: usize) {
        assert!(values.iter().copied().eq(self.exchanged(round)), "wrong values in round {round}");
    }

    /// One blocking exchange, checked.
    pub fn check_round(&mut self, round: usize) -> Result<()> {
        let mut values = self.field(round);
        self.halo.exchange(&mut values)?;
        self.assert_exchanged(&values, round);
        Ok(())
    }

    /// The route of the latest call to the first neighbour.
    pub fn route(&self) -> Route {
        self.halo.neighbours().find_map(|neighbour| neighbour.route).expect("a call was made")
    }

    fn exchanged(&self, round: usize) -> impl Iterator<Item = u64> {
        let start = self.first_cell + self.global_len - self.width;
        let value = move |cell| (1 + cell % self.global_len + round * self.global_len) as u64;
        (start..start + 4 * self.width).map(value)
    }
}
