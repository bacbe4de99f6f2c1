//! The names of the operations.

macro_rules! kinds {
    ($($kind:ident: $name:literal,)*) => {
        /// What an operation does. Its blocking, non-blocking and persistent forms are one kind.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Contiguous)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum Kind {
            $(#[doc = concat!("`", $name, "`.")] $kind,)*
        }

        impl Kind {
            /// The name of the call.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    Close: "close",
    Send: "send",
    SynchronousSend: "send_synchronous",
    BufferedSend: "send_buffered",
    Receive: "receive",
    Probe: "probe",
    Barrier: "barrier",
    Agree: "agree",
    SetUp: "set-up",
    Broadcast: "broadcast",
    BroadcastVec: "broadcast_vec",
    Reduce: "reduce",
    AllReduce: "all_reduce",
    Scan: "scan",
    ExclusiveScan: "exclusive_scan",
    ReduceScatter: "reduce_scatter",
    ReduceScatterVarying: "reduce_scatter_varying",
    Gather: "gather",
    GatherVarying: "gather_varying",
    AllGather: "all_gather",
    AllGatherVarying: "all_gather_varying",
    Scatter: "scatter",
    ScatterVarying: "scatter_varying",
    AllToAll: "all_to_all",
    AllToAllVarying: "all_to_all_varying",
    SparseExchange: "sparse_exchange",
    SparseExchangeFrom: "sparse_exchange_from",
    SparseExchangeInto: "sparse_exchange_into",
    Batch: "batch",
    Split: "split",
    SplitByNode: "split_by_node",
    RawMpi: "raw_mpi",
    InTurn: "in_turn",
    HaloExchange: "halo exchange",
    HaloReduce: "halo reduce",
}

impl Kind {
    /// Whether it is one message between two ranks.
    #[inline]
    pub(super) fn is_message(self) -> bool {
        matches!(self, Self::Send | Self::SynchronousSend | Self::BufferedSend | Self::Receive)
    }
}

/// As errors name it.
impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::SetUp => f.write_str("a constructor"),
            Self::Batch | Self::HaloExchange | Self::HaloReduce => write!(f, "a {}", self.name()),
            _ => write!(f, "`{}`", self.name()),
        }
    }
}
