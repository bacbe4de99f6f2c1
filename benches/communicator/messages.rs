//! Messages. The time is that of one way, or of one exchange.

use std::mem::take;

use ndhalo::{Communicator, Result, wait_all};

use crate::plain::{Plain, mpi};
use crate::{Case, LENS, Step, ping_pong};

pub const CASES: &[Case] = &[
    Case {
        name: "send, receive_into",
        lens: &LENS,
        calls: 2,
        theirs: |len| {
            theirs(len, |p| mpi!(MPI_Send(p.from, p.n, p.kind, p.peer, 0, p.world)), receive)
        },
        ours: |comm, len| ours(comm, len, Communicator::send),
    },
    Case {
        name: "send_synchronous",
        lens: &LENS,
        calls: 2,
        theirs: |len| {
            theirs(len, |p| mpi!(MPI_Ssend(p.from, p.n, p.kind, p.peer, 0, p.world)), receive)
        },
        ours: |comm, len| ours(comm, len, Communicator::send_synchronous),
    },
    Case {
        name: "send_buffered",
        lens: &LENS,
        calls: 2,
        theirs: |len| {
            static ATTACHED: std::sync::Once = std::sync::Once::new();
            let attach = |room: &mut [u8]| {
                mpi!(MPI_Buffer_attach(room.as_mut_ptr().cast(), room.len() as i32))
            };
            ATTACHED.call_once(|| attach(vec![0; 64 << 20].leak()));
            theirs(len, |p| mpi!(MPI_Bsend(p.from, p.n, p.kind, p.peer, 0, p.world)), receive)
        },
        ours: |comm, len| ours(comm, len, Communicator::send_buffered),
    },
    Case {
        name: "matched_probe",
        lens: &LENS,
        calls: 2,
        theirs: |len| {
            theirs(
                len,
                |p| mpi!(MPI_Send(p.from, p.n, p.kind, p.peer, 0, p.world)),
                |p| {
                    let mut message = std::mem::MaybeUninit::uninit();
                    mpi!(MPI_Mprobe(p.peer, 0, p.world, message.as_mut_ptr(), p.ignored));
                    mpi!(MPI_Mrecv(p.into, p.n, p.kind, message.as_mut_ptr(), p.ignored));
                },
            )
        },
        ours: |comm, len| {
            let (peer, [from, mut into]) = (1 - comm.rank(), buffers(len));
            Ok(ping_pong(comm.rank(), move |sends| match sends {
                true => comm.send(&from, peer, 0),
                false => comm.matched_probe(peer, 0)?.receive_into(&mut into),
            }))
        },
    },
    Case {
        name: "send_receive_into",
        lens: &LENS,
        calls: 1,
        theirs: |len| {
            Plain::new(len).step(
                |&mut Plain { from, into, n, kind, peer, world, ignored, .. }| {
                    mpi!(MPI_Sendrecv(
                        from, n, kind, peer, 0, into, n, kind, peer, 0, world, ignored
                    ));
                },
            )
        },
        ours: |comm, len| {
            let (peer, [from, mut into]) = (1 - comm.rank(), buffers(len));
            Ok(Box::new(move || comm.send_receive_into(&from, peer, &mut into, peer, 0).map(drop)))
        },
    },
    Case {
        name: "non-blocking pair",
        lens: &LENS,
        calls: 1,
        theirs: |len| {
            Plain::new(len).step(|p| {
                mpi!(MPI_Irecv(p.into, p.n, p.kind, p.peer, 0, p.world, &mut p.requests[0]));
                mpi!(MPI_Isend(p.from, p.n, p.kind, p.peer, 0, p.world, &mut p.requests[1]));
                p.wait();
            })
        },
        ours: |comm, len| {
            let (peer, [mut from, mut into]) = (1 - comm.rank(), buffers(len));
            Ok(Box::new(move || {
                let receive = comm.begin().receive_into(take(&mut into), peer, 0)?;
                let send = comm.begin().send(take(&mut from), peer, 0)?;
                (into, from) = (receive.finish()?, send.finish()?);
                Ok(())
            }))
        },
    },
    Case {
        name: "persistent pair",
        lens: &LENS,
        calls: 1,
        theirs: |len| {
            let mut p = Plain::new(len);
            mpi!(MPI_Recv_init(p.into, p.n, p.kind, p.peer, 0, p.world, &mut p.requests[0]));
            mpi!(MPI_Send_init(p.from, p.n, p.kind, p.peer, 0, p.world, &mut p.requests[1]));
            p.step(|p| {
                mpi!(MPI_Startall(2, p.requests.as_mut_ptr()));
                p.wait();
            })
        },
        ours: |comm, len| {
            let (peer, [from, into]) = (1 - comm.rank(), buffers(len));
            let mut pair =
                [comm.prepare().receive_into(into, peer, 0)?, comm.prepare().send(from, peer, 0)?];
            Ok(Box::new(move || {
                pair.iter_mut().try_for_each(|request| request.start())?;
                wait_all(&mut pair)
            }))
        },
    },
];

fn buffers(len: usize) -> [Vec<f64>; 2] {
    [vec![1.0; len], vec![1.0; len]]
}

fn receive(p: &Plain) {
    mpi!(MPI_Recv(p.into, p.n, p.kind, p.peer, 0, p.world, p.ignored));
}

fn theirs(len: usize, send: fn(&Plain), receive: fn(&Plain)) -> Step<'static> {
    let plain = Plain::new(len);
    ping_pong(plain.rank, move |sends| {
        (if sends { send } else { receive })(&plain);
        Ok(())
    })
}

fn ours<'a>(
    comm: &'a Communicator,
    len: usize,
    send: impl Fn(&Communicator, &[f64], usize, u32) -> Result<()> + 'a,
) -> Result<Step<'a>> {
    let (peer, [from, mut into]) = (1 - comm.rank(), buffers(len));
    Ok(ping_pong(comm.rank(), move |sends| match sends {
        true => send(comm, &from, peer, 0),
        false => comm.receive_into(&mut into, peer, 0).map(drop),
    }))
}
