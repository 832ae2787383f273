// SPDX-License-Identifier: GPL-2.0

//! A device that holds the latest view of an [`Image`], and can record how it came about.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pmfs_core::{CallLog, Damage, Drain, Error, Fence, Flush, Media, Offset, Result};

use super::shared::{Shared, Sharing};
use super::{cpu, Access, Barrier, Event, Image};
use crate::coffer::Coffer;

struct State {
    image: Image,
    trace: Option<Vec<Event>>,
    events: usize,
    accesses: u64,
    shared: Shared,
}

/// The simulated device. Clones share it.
#[derive(Clone)]
pub struct Device {
    state: Arc<Mutex<State>>,
    /// Whether a drain makes anything durable by itself, as on an NVDIMM with ADR.
    is_quick: bool,
    /// If there is one, offsets are those of its vault.
    coffer: Option<Arc<Coffer>>,
    is_borrowers: bool,
}

impl Device {
    /// A device that only counts its events.
    pub fn new(image: Image) -> Self {
        let state = State {
            image,
            trace: None,
            events: 0,
            accesses: 0,
            shared: Shared::default(),
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            is_quick: true,
            coffer: None,
            is_borrowers: false,
        }
    }

    /// The same device, as one that is quick or else as one on which only a fence makes anything durable.
    pub fn quick_if(self, is_quick: bool) -> Self {
        Self { is_quick, ..self }
    }

    /// The same device, as the volume in its `coffer` sees it. Its image and its trace stay the whole.
    pub fn inside(&self, coffer: Arc<Coffer>) -> Self {
        let coffer = Some(coffer);
        Self {
            coffer,
            ..self.clone()
        }
    }

    /// The coffer that it is seen from.
    pub fn coffer(&self) -> Option<&Coffer> {
        self.coffer.as_deref()
    }

    /// The same device, with a call log or without.
    pub fn borrowed_if(self, is_borrowers: bool) -> Self {
        Self {
            is_borrowers,
            ..self
        }
    }

    /// Whether it has a call log.
    pub fn is_borrowers(&self) -> bool {
        self.is_borrowers
    }

    /// Stores to the memory of a loan.
    pub fn share(&self, sharing: Sharing) {
        cpu::preempt();
        let mut state = self.state();
        state.shared.apply(&sharing);
        state.record(None, || Access::Share(sharing));
    }

    /// What that holds now.
    pub fn shared(&self) -> Shared {
        self.state().shared.clone()
    }

    /// A device that keeps a trace.
    pub fn recording(image: Image) -> Self {
        let device = Self::new(image);
        device.state().trace = Some(Vec::new());
        device
    }

    /// What a load would see now.
    pub fn image(&self) -> Image {
        self.state().image.clone()
    }

    /// How many stores, flushes, drains and fences there have been: the position in the trace.
    pub fn events(&self) -> usize {
        self.state().events
    }

    /// How many calls it has had, loads included.
    pub fn accesses(&self) -> u64 {
        self.state().accesses
    }

    /// Ends the recording.
    pub fn take_trace(&self) -> Vec<Event> {
        self.state().trace.take().unwrap_or_default()
    }

    #[inline]
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts an access to a range whose ends must be multiples of `align`.
    #[inline(always)]
    fn access(&self, at: u64, len: u64, align: u64) -> Result<MutexGuard<'_, State>> {
        cpu::preempt();
        let mut state = self.state();
        state.accesses += 1;
        let inside = at
            .checked_add(len)
            .is_some_and(|end| end <= state.image.size());
        if inside && (at | len) % align == 0 {
            Ok(state)
        } else {
            Err(Damage::Address.at(Offset(at)))
        }
    }

    fn put(&self, at: u64, from: &[u8], align: u64, how: fn(u64, Vec<u8>) -> Access) -> Result {
        let mut state = self.access(at, from.len() as u64, align)?;
        state.image.write(at, from);
        state.record(None, || how(at, from.to_vec()));
        Ok(())
    }
}

impl State {
    fn record(&mut self, name: Option<Barrier>, access: impl FnOnce() -> Access) {
        self.events += 1;
        if let Some(trace) = &mut self.trace {
            trace.push(Event {
                cpu: cpu::current(),
                name,
                access: access(),
            });
        }
    }
}

impl CallLog for Device {
    fn put(&self, at: usize, bytes: &[u8]) {
        self.share(Sharing::Put(at, bytes.to_vec()));
    }

    fn publish(&self, end: u64, _inodes: usize, _frees: bool) {
        self.share(Sharing::End(end));
    }

    fn retire(&self, mark: u64, start: u64) {
        self.share(Sharing::Finished(mark));
        self.share(Sharing::Start(start));
    }
}

/// In a coffer, leaves the access to its vault.
macro_rules! by_vault {
    ($device:ident.$method:ident $arguments:tt) => {
        if let Some(coffer) = &$device.coffer {
            return coffer.vault().$method $arguments;
        }
    };
}

impl Media for Device {
    fn window(&self) -> Option<impl pmfs_core::Window> {
        Some(self)
    }

    fn size(&self) -> u64 {
        by_vault!(self.size());
        self.state().image.size()
    }

    fn load(&self, Offset(at): Offset) -> Result<u64> {
        by_vault!(self.load(Offset(at)));
        Ok(self.access(at, 8, 8)?.image.word(at))
    }

    fn store(&self, at: Offset, value: u64) -> Result {
        by_vault!(self.store(at, value));
        self.write(at, &value.to_le_bytes())
    }

    fn read(&self, Offset(at): Offset, into: &mut [u8]) -> Result {
        by_vault!(self.read(Offset(at), into));
        self.access(at, into.len() as u64, 1)?.image.read(at, into);
        Ok(())
    }

    fn write(&self, Offset(at): Offset, from: &[u8]) -> Result {
        by_vault!(self.write(Offset(at), from));
        self.put(at, from, 8, Access::Store)
    }

    fn clear(&self, at: Offset, len: u64) -> Result {
        self.write(at, &vec![0; len as usize])
    }

    fn stream(&self, Offset(at): Offset, from: &[u8]) -> Result {
        by_vault!(self.stream(Offset(at), from));
        self.put(at, from, 1, Access::Stream)
    }

    fn stream_zeros(&self, at: Offset, len: u64) -> Result {
        by_vault!(self.stream_zeros(at, len));
        self.stream(at, &vec![0; len as usize])
    }

    fn flush(&self, name: Flush, Offset(at): Offset, len: u64) -> Result {
        by_vault!(self.flush(name, Offset(at), len));
        self.access(at, len, 1)?
            .record(Some(Barrier::Flush(name)), || Access::Flush(at, len));
        Ok(())
    }

    fn drain(&self, name: Drain) {
        cpu::preempt();
        let access = if self.is_quick {
            Access::Fence
        } else {
            Access::Drain
        };
        self.state().record(Some(Barrier::Drain(name)), || access);
    }

    fn fence(&self, name: Fence) -> Result {
        self.access(0, 0, 1)?
            .record(Some(Barrier::Fence(name)), || Access::Fence);
        Ok(())
    }

    fn settle(&self) -> Result {
        cpu::elsewhere(|| self.fence(Fence::Settle))
    }

    fn is_quick(&self) -> bool {
        self.is_quick
    }

    fn heal(&self, at: Offset, len: u64) -> Result {
        by_vault!(self.heal(at, len));
        Ok(())
    }

    fn back(&self, at: Offset) -> Result {
        by_vault!(self.back(at));
        Err(Error::NoSpace)
    }

    fn call_log(&self) -> Option<&dyn CallLog> {
        self.is_borrowers.then_some(self)
    }
}
