//! Collectives that are made of logged messages. Parts are joined up a tree in rank order, and the
//! result comes down it, so it stays in the log of each member that passes it on.

use std::pin::Pin;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};

use itertools::Itertools;

use super::carrier::Dispatch;
use super::frame::Class;
use super::journal::{SET_UP, diverged};
use super::port::{Tenure, land};
use super::store::Bytes;
use crate::comm::replay::Keeper;
use crate::transport::{Collective, Split, Team};
use crate::{Result, signature};

/// The children of each node of the tree. Up to so many ranks round as in a job without spares.
const FAN: usize = 16;

/// One member's means to talk to the others.
#[derive(Clone)]
struct Circle {
    tenure: Tenure,
    id: u64,
    /// Each member's rank in the job.
    members: Arc<[usize]>,
    own: usize,
    unsent: Vec<Dispatch>,
}

pub(super) struct LoggedTeam {
    circle: Circle,
    running: Option<Pin<Box<dyn Future<Output = Result<()>>>>>,
    /// The latest era in which it was split, and how often.
    splits: (u64, u64),
    is_young: bool,
}

// SAFETY: it is `Send` but for the collective's pointers, which are used only inside its calls.
unsafe impl Send for LoggedTeam {}

impl LoggedTeam {
    pub fn whole_job(tenure: Tenure, own: usize, size: usize) -> Self {
        let circle =
            Circle { tenure, id: 0, members: (0..size).collect(), own, unsent: Vec::new() };
        Self { circle, running: None, splits: (SET_UP, 0), is_young: false }
    }
}

impl Drop for LoggedTeam {
    fn drop(&mut self) {
        self.circle.tenure.young_teams.fetch_sub(self.is_young.into(), Ordering::Relaxed);
    }
}

fn step<R>(future: Pin<&mut (impl Future<Output = R> + ?Sized)>) -> Poll<R> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

async fn until<R>(mut look: impl FnMut() -> Result<Option<R>>) -> Result<R> {
    std::future::poll_fn(|_| look().transpose().map_or(Poll::Pending, Poll::Ready)).await
}

impl Circle {
    fn send(&mut self, to: usize, message: &[u8]) -> Result<()> {
        let dispatch =
            self.tenure.core()?.send(Class::Team, (self.members[to], self.id), message)?;
        self.unsent.extend(dispatch);
        Ok(())
    }

    async fn receive(&self, from: usize, len: usize) -> Result<Bytes> {
        let stream = Class::Team.stream(self.id);
        let key = self.tenure.core()?.life().inbox.ask(self.members[from], stream);
        let message = until(|| self.tenure.core()?.take(key)).await?;
        match message.len() == len {
            true => Ok(message),
            false => Err(diverged("a collective has another length")),
        }
    }

    /// Waits until the transport needs no more polls for what was sent.
    async fn flush(&self) -> Result<()> {
        until(|| {
            let mut core = self.tenure.core()?;
            if !self.unsent.is_empty() {
                core.pump();
            }
            Ok(self.unsent.iter().all(|&dispatch| core.carrier.has_gone(dispatch)).then_some(()))
        })
        .await
    }

    /// This member's parent, and its children in order, each with the members that it stands for.
    fn kin(&self) -> (Option<usize>, Vec<(usize, usize)>) {
        let (own, size, mut children, mut stride) = (self.own, self.members.len(), Vec::new(), 1);
        while stride < size && own.is_multiple_of(stride * FAN) {
            let ranks = (own + stride..size.min(own + stride * FAN)).step_by(stride);
            children.extend(ranks.map(|child| (child, stride.min(size - child))));
            stride *= FAN;
        }
        ((own > 0).then(|| own - own % (stride * FAN)), children)
    }

    /// Gives the first member what all have: joined by `combine`, or else end to end.
    async fn ascend(&mut self, own: &[u8], combine: Option<&Joiner>) -> Result<Vec<u8>> {
        let ((parent, children), mut joined) = (self.kin(), own.to_vec());
        for (child, members) in children {
            if let Some(combine) = combine {
                let mut upper = self.receive(child, own.len()).await?.to_vec();
                combine(&joined, &mut upper);
                joined = upper;
            } else {
                joined.extend_from_slice(&self.receive(child, members * own.len()).await?);
            }
        }
        parent.map_or(Ok(()), |parent| self.send(parent, &joined)).map(|()| joined)
    }

    /// Gives `root`, or all members, the `len` bytes that the first has as its `result`.
    async fn descend(
        &mut self,
        result: Vec<u8>,
        len: usize,
        root: Option<usize>,
    ) -> Result<Option<Bytes>> {
        let (parent, children) = match root {
            None => self.kin(),
            Some(root) if root == self.own => ((root > 0).then_some(0), Vec::new()),
            Some(root) if self.own == 0 => return self.send(root, &result).map(|()| None),
            Some(_) => return Ok(None),
        };
        let result = match parent {
            Some(parent) => self.receive(parent, len).await?,
            None => result.into(),
        };
        children.into_iter().rev().try_for_each(|(child, _)| self.send(child, &result))?;
        Ok(Some(result))
    }

    async fn gather(&mut self, own: &[u8], root: Option<usize>) -> Result<Option<Bytes>> {
        let all = self.ascend(own, None).await?;
        self.descend(all, own.len() * self.members.len(), root).await
    }

    /// # Safety
    ///
    /// The collective's memory is valid whenever the result is polled.
    async unsafe fn perform(mut self, collective: Collective) -> Result<()> {
        let (own, size) = (self.own, self.members.len());
        // SAFETY: by this function's contract. What is read is copied before anything is written.
        unsafe {
            let (result, into) = match collective {
                Collective::Reduce { data, combine, root, .. } => {
                    let total = self.ascend(&*data, Some(&*combine)).await?;
                    (self.descend(total, data.len(), root).await?, data)
                }
                Collective::Broadcast { data, root } => {
                    let first = match (own, root) {
                        (0, 0) => (*data).to_vec(),
                        (0, _) => self.receive(root, data.len()).await?.to_vec(),
                        _ if own == root => self.send(0, &*data).map(|()| Vec::new())?,
                        _ => Vec::new(),
                    };
                    (self.descend(first, data.len(), None).await?.filter(|_| own != root), data)
                }
                Collective::Gather { data, into, root } => {
                    let room = slice_from_raw_parts_mut(into, data.len() * size);
                    (self.gather(&*data, root).await?, room)
                }
                Collective::AllToAll { data, into } => {
                    let len = data.len() / size;
                    let part = |member: usize| &(&*data)[member * len..][..len];
                    let room =
                        |member: usize| slice_from_raw_parts_mut(into.add(member * len), len);
                    let others = (own + 1..size).chain(0..own);
                    others.clone().try_for_each(|member| self.send(member, part(member)))?;
                    for member in others {
                        land(&self.receive(member, len).await?, room(member))?;
                    }
                    (Some(part(own).to_vec().into()), room(own))
                }
            };
            result.map_or(Ok(()), |result| land(&result, into))?;
        }
        self.flush().await
    }

    /// Every member's colour and key.
    fn choices(mut self, own: [i32; 2]) -> Result<Vec<[i32; 2]>> {
        let tenure = self.tenure.clone();
        let mut all = std::pin::pin!(async {
            let all = self.gather(bytemuck::bytes_of(&own), None).await?;
            self.flush()
                .await
                .map(|()| all.map_or(Vec::new(), |all| bytemuck::pod_collect_to_vec(&all)))
        });
        loop {
            if let Poll::Ready(all) = step(all.as_mut()) {
                return all;
            }
            tenure.note_stall()?;
            std::thread::yield_now();
        }
    }
}

type Joiner = dyn Fn(&[u8], &mut [u8]) + Send + Sync;

// SAFETY: a collective's memory is touched only within `start` and `test`, and not after an error.
unsafe impl Team for LoggedTeam {
    unsafe fn start(&mut self, collective: Collective) -> Result<()> {
        // SAFETY: the caller keeps the memory valid until `test` has reported the end.
        let mut running = Box::pin(unsafe { self.circle.clone().perform(collective) });
        // Starting must send: the others may finish while this rank is not polling.
        self.running = match step(running.as_mut()) {
            Poll::Ready(outcome) => outcome.map(|()| None)?,
            Poll::Pending => Some(running),
        };
        Ok(())
    }

    fn test(&mut self) -> Result<bool> {
        match self.running.as_mut().map_or(Poll::Ready(Ok(())), |running| step(running.as_mut())) {
            Poll::Pending => Ok(false),
            Poll::Ready(outcome) => {
                self.running = None;
                outcome.map(|()| true)
            }
        }
    }

    fn lets_go_on_error(&self) -> bool {
        true
    }

    fn split(&mut self, split: Split) -> Result<(Box<dyn Team>, Vec<usize>)> {
        let Circle { tenure, id, members, own, .. } = &self.circle;
        let choices = match split {
            Split::By { color, key } => self.circle.clone().choices([color, key])?,
            Split::Node => {
                let mut core = tenure.core()?;
                members.iter().map(|&rank| [core.life().nodes[rank] as i32, 0]).collect()
            }
        };
        let (color, era) = (choices[*own][0], tenure.core()?.life().era);
        let part = choices.iter().positions(|choice| choice[0] == color);
        let part = part.sorted_by_key(|&member| choices[member][1]).collect_vec();
        let ranks = part.iter().map(|&member| members[member]).collect_vec();
        self.splits = (era, if self.splits.0 == era { self.splits.1 + 1 } else { 0 });
        let circle = Circle {
            tenure: tenure.clone(),
            id: signature::digest(&(id, self.splits, color)),
            members: ranks[..].into(),
            own: part.iter().position(|member| member == own).expect("a member is in its part"),
            unsent: Vec::new(),
        };
        let is_young = era != SET_UP;
        tenure.young_teams.fetch_add(is_young.into(), Ordering::Relaxed);
        Ok((Box::new(Self { circle, running: None, splits: (era, 0), is_young }), ranks))
    }
}
