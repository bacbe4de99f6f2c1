//! The methods that a communicator, its requests and its batches have in common.

/// The `#[pymethods]` of a class: its own, and one for each message and collective. Those pass
/// their [`Call`](super::call::Call) to the class's `submit`.
macro_rules! with_operations {
    (impl $class:ident { $($own:tt)* }) => {
        with_operations! { @each $class { $($own)* }
            /// Sends an array, or what `numpy.asarray` makes of `values`, to rank `to`.
            send(values, to, tag=Tag(Some(0))) "($self, values, to, tag=0)" => Send { values, peer: to, tag };
            /// `send` that completes only once a receive has matched it.
            send_synchronous(values, to, tag=Tag(Some(0))) "($self, values, to, tag=0)" => SynchronousSend { values, peer: to, tag };
            /// `send` that copies the values, and never waits.
            send_buffered(values, to, tag=Tag(Some(0))) "($self, values, to, tag=0)" => BufferedSend { values, peer: to, tag };
            /// The next message from `source` with this `tag`, as a flat array. `None` is any source or
            /// tag. A message of another `dtype` is an error, and stays; without one, numbers arrive
            /// as they were sent, and anything else as bytes.
            receive(source=None, tag=Tag(Some(0)), dtype=None) "($self, source=None, tag=0, dtype=None)" => Receive { peer: source, dtype, tag };
            /// `receive` into the start of `buffer`, in C order. Gives the `Status`. A message that is
            /// too long is an error, and stays.
            receive_into(buffer, source=None, tag=Tag(Some(0))) "($self, buffer, source=None, tag=0)" => Receive { values: buffer, peer: source, tag, in_place: true };
            /// Completes once every rank has called it. Collective.
            barrier() "($self)" => Barrier {};
            /// Gives every rank a copy of `root`'s `value`: text, an array, or anything that can be
            /// pickled. Collective.
            broadcast(value=None, root=None) "($self, value=None, root=0)" => BroadcastVec { values: value, peer: root };
            /// Copies `root`'s array into the others', which have its size and dtype. Collective.
            broadcast_in_place(values, root=None) "($self, values, root=0)" => Broadcast { values, peer: root, in_place: true };
            /// Combines each element over the ranks, in rank order. Collective.
            all_reduce(values, op=None) "($self, values, op='plus')" => AllReduce { values, op };
            /// `all_reduce` into the array itself. Collective.
            all_reduce_in_place(values, op=None) "($self, values, op='plus')" => AllReduce { values, op, in_place: true };
            /// `all_reduce` for `root`; the others get `None`. Collective.
            reduce(values, op=None, root=None) "($self, values, op='plus', root=0)" => Reduce { values, op, peer: root };
            /// Combines each element over the ranks up to this one. Collective.
            scan(values, op=None) "($self, values, op='plus')" => Scan { values, op };
            /// Combines each element over the ranks below this one; rank 0 gets `None`. Collective.
            exclusive_scan(values, op=None) "($self, values, op='plus')" => ExclusiveScan { values, op };
            /// Gives each rank an equal share of the rows of `all_reduce`'s result. Collective.
            reduce_scatter(values, op=None) "($self, values, op='plus')" => ReduceScatter { values, op };
            /// `reduce_scatter` that gives rank `r` `counts[r]` rows. Collective.
            reduce_scatter_varying(values, counts, op=None) "($self, values, counts, op='plus')" => ReduceScatterVarying { values, counts, op };
            /// Joins the ranks' rows, of which each has as many, on `root`; the others get `None`.
            /// Collective.
            gather(values, root=None) "($self, values, root=0)" => Gather { values, peer: root };
            /// `gather` of any numbers of rows, as a `Ragged`. Collective.
            gather_varying(values, root=None) "($self, values, root=0)" => GatherVarying { values, peer: root };
            /// `gather` for every rank. Collective.
            all_gather(values) "($self, values)" => AllGather { values };
            /// `gather_varying` for every rank. Collective.
            all_gather_varying(values) "($self, values)" => AllGatherVarying { values };
            /// Gives each rank an equal share of `root`'s rows. In a request or batch, the others pass
            /// an array of the same dtype and row shape, which may be empty. Collective.
            scatter(values=None, root=None) "($self, values=None, root=0)" => Scatter { values, peer: root };
            /// `scatter` that gives rank `r` `counts[r]` rows. Collective.
            scatter_varying(values=None, counts=None, root=None) "($self, values=None, counts=None, root=0)" => ScatterVarying { values, counts, peer: root };
            /// Sends each rank an equal share of the rows, and joins those that come. Collective.
            all_to_all(values) "($self, values)" => AllToAll { values };
            /// `all_to_all` that sends rank `r` `counts[r]` rows. Gives a `Ragged`. Collective.
            all_to_all_varying(values, counts) "($self, values, counts)" => AllToAllVarying { values, counts };
        }
    };
    (@each $class:ident { $($own:tt)* } $(
        $(#[doc = $doc:literal])+
        $name:ident($($argument:ident $(= $default:expr)?),*) $text:literal
            => $kind:ident { $($field:ident $(: $value:expr)?),* };
    )+) => {
        #[pymethods]
        impl $class {
            $($own)*

            $(
                $(#[doc = $doc])+
                #[pyo3(signature = ($($argument $(= $default)?),*), text_signature = $text)]
                fn $name(
                    this: &Bound<'_, Self>,
                    $($argument: with_operations!(@type $argument)),*
                ) -> PyResult<Py<PyAny>> {
                    Self::submit(this, Call { $($field $(: $value)?,)* ..Call::of(Kind::$kind) })
                }
            )+
        }
    };
    (@type tag) => { Tag };
    (@type $other:ident) => { Option<Py<PyAny>> };
}

pub(super) use with_operations;
