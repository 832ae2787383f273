// SPDX-License-Identifier: GPL-2.0

//! A sparse device that is made of large pages of another.
//!
//! A view is a [`Dax`] that knows no address, so each access takes the slow way and is passed on from
//! there. Other devices pay nothing for it. A hole reads as zeros, and takes no store.

use super::access::Change;
use super::addresses::Addresses;
use super::device::{Dax, Fault, Upkeep, NEVER};
use super::layout::{Pins, HUGE_PAGE, PAGE};
use crate::{bindings, prelude::*, published::Published};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use kernel::page::PAGE_SIZE;
use kernel::sync::{new_mutex, rcu, Arc};

/// What is told of each piece of a range: see [`Dax::access`].
type Piece<'a> = &'a mut dyn FnMut(*mut u8, usize, usize) -> usize;

pub(super) struct View {
    pub(super) outer: Arc<Dax>,
    /// For each large page, its number on the outer device, or 0.
    places: KVVec<AtomicU32>,
}

impl View {
    /// Where `at` lies on the outer device, unless that is in a hole.
    #[inline(always)]
    fn place_of(&self, at: u64) -> Result<Option<u64>, Fault> {
        let place = self
            .places
            .get((at / HUGE_PAGE) as usize)
            .ok_or(Fault::Range(at))?;
        let start = u64::from(place.load(Ordering::Acquire)).wrapping_mul(HUGE_PAGE);
        Ok((start != 0).then_some(start | at % HUGE_PAGE))
    }

    /// Gives `visit` the place of each large page's part of a range, the bytes before that, and its length.
    /// It returns how many it has dealt with, and too few end the walk. Returns the total.
    #[inline(always)]
    fn each_part(
        &self,
        at: u64,
        len: usize,
        mut visit: impl FnMut(Option<u64>, usize, usize) -> Result<usize, Fault>,
    ) -> Result<usize, Fault> {
        let mut done = 0;
        while done < len {
            let here = at.saturating_add(done as u64);
            let wanted = len
                .wrapping_sub(done)
                .min(HUGE_PAGE.wrapping_sub(here % HUGE_PAGE) as usize);
            let within = |outer: u64| here & !(HUGE_PAGE - 1) | outer % HUGE_PAGE;
            let handled =
                visit(self.place_of(here)?, done, wanted).map_err(|fault| match fault {
                    Fault::Range(_) => Fault::Range(here),
                    Fault::Poison(at) => Fault::Poison(within(at)),
                    Fault::Gone(at) => Fault::Gone(within(at)),
                })?;
            done = done.wrapping_add(handled);
            if handled < wanted {
                break;
            }
        }
        Ok(done)
    }

    /// A word, if nothing is in the way.
    #[inline(always)]
    pub(super) fn load(&self, at: u64) -> Option<u64> {
        self.outer.load(self.place_of(at).ok()??).ok()
    }

    /// Fills `into`, if nothing is in the way.
    #[inline(always)]
    pub(super) fn read(&self, at: u64, into: &mut [u8]) -> Option<()> {
        let is_one_part = into.len() as u64 <= HUGE_PAGE.wrapping_sub(at % HUGE_PAGE);
        self.outer
            .read(self.place_of(at).ok()?.filter(|_| is_one_part)?, into)
            .ok()
    }

    #[inline(never)]
    pub(super) fn access(&self, at: u64, len: usize, piece: Piece<'_>) -> Result<usize, Fault> {
        #[repr(align(4096))]
        struct Zeros([u8; PAGE_SIZE]);
        static ZEROS: Zeros = Zeros([0; PAGE_SIZE]);

        self.each_part(at, len, |place, before, len| {
            if let Some(place) = place {
                return self.outer.access(place, len, |from, done, len| {
                    piece(from, before.wrapping_add(done), len)
                });
            }
            let mut done = 0;
            while done < len {
                let skip = at.wrapping_add(before.wrapping_add(done) as u64) % PAGE;
                let zeros = ZEROS.0.get(skip as usize..).unwrap_or_default();
                let wanted = zeros.len().min(len.wrapping_sub(done));
                let handled = piece(zeros.as_ptr().cast_mut(), before.wrapping_add(done), wanted);
                done = done.wrapping_add(handled);
                if handled < wanted {
                    break;
                }
            }
            Ok(done)
        })
    }

    #[inline(never)]
    pub(super) fn change(
        &self,
        change: Change,
        at: u64,
        len: usize,
        piece: Piece<'_>,
    ) -> Result<usize, Fault> {
        self.each_part(at, len, |place, before, len| {
            let place = place.ok_or(Fault::Range(at))?;
            self.outer.change(change, place, len, |to, done, len| {
                piece(to, before.wrapping_add(done), len)
            })
        })
    }

    #[inline(never)]
    pub(super) fn first_bad_page(&self, at: u64, len: u64) -> Option<u64> {
        if !self.outer.stacked {
            self.outer.first_bad_page(0, self.outer.size())?;
        }
        let found = self.each_part(at, len as usize, |place, _, len| {
            let bad = place.and_then(|place| self.outer.first_bad_page(place, len as u64));
            bad.map_or(Ok(len), |bad| Err(Fault::Poison(bad)))
        });
        match found {
            Err(Fault::Poison(bad)) => Some(bad),
            _ => None,
        }
    }

    /// Clears the poison of the page at `at`.
    pub(super) fn clear_poison(&self, at: u64) -> Result<(), Fault> {
        let place = self.place_of(at)?.ok_or(Fault::Range(at))?;
        self.outer
            .clear_poison(place, PAGE)
            .map_err(|_| Fault::Poison(at))
    }
}

impl Dax {
    /// A view of `outer`, which is not one, with so many `large_pages` that are all holes.
    pub fn view(outer: &Arc<Self>, large_pages: u32) -> Result<Arc<Self>> {
        if outer.view.is_some() {
            return Err(EINVAL);
        }
        let mut places = KVVec::with_capacity(large_pages as usize, GFP_KERNEL_ACCOUNT)?;
        (0..large_pages).try_for_each(|_| places.push(AtomicU32::new(0), GFP_KERNEL_ACCOUNT))?;
        let layout = outer.layout.read((&rcu::read_lock()).into()).clone();
        let view = Self {
            addresses: Addresses::new(&layout).ok_or(EINVAL)?,
            clock: outer.clock,
            // INVARIANT: Nothing ever says that its own addresses are valid.
            loads_until: AtomicU64::new(NEVER),
            stores_until: AtomicU64::new(NEVER),
            gone: AtomicBool::new(true),
            moves: AtomicU32::new(0),
            flush_failed: AtomicBool::new(false),
            stacked: outer.stacked,
            synchronous: outer.synchronous,
            has_flush_hints: outer.has_flush_hints,
            allows_huge_pages: false,
            size: u64::from(large_pages).wrapping_mul(HUGE_PAGE).into(),
            layout: Published::new(KBox::new(layout.clone(), GFP_KERNEL)?),
            // SAFETY: The view keeps the outer device.
            driver: unsafe { outer.driver.borrowed() },
            block: None,
            node: outer.node,
            upkeep: KBox::pin_init(
                new_mutex!(Upkeep::new(layout, Pins::new()), "dax_upkeep"),
                GFP_KERNEL,
            )?,
            flushing: KBox::pin_init(new_mutex!((), "dax_flushing"), GFP_KERNEL)?,
            watcher: outer.watcher.clone(),
            #[cfg(recording)]
            recording: outer.recording.clone(),
            view: Some(View {
                outer: outer.clone(),
                places,
            }),
            _file: None,
        };
        Ok(Arc::new(view, GFP_KERNEL)?)
    }

    /// Puts the large page of a view at `at` in a `place` of the outer device, or makes it a hole. Tells
    /// whether it had one.
    pub fn set_place(&self, at: u64, place: Option<u64>) -> Result<bool> {
        let view = self.view.as_ref().ok_or(EINVAL)?;
        let number = u32::try_from(place.unwrap_or(0) / HUGE_PAGE).map_err(|_| EINVAL)?;
        let entry = view.places.get((at / HUGE_PAGE) as usize).ok_or(EINVAL)?;
        Ok(entry.swap(number, Ordering::AcqRel) != 0)
    }

    /// Where the byte `at` of a view lies on the outer device, unless that is in a hole.
    #[inline]
    pub fn place_of(&self, at: u64) -> Option<u64> {
        self.view.as_ref()?.place_of(at).ok()?
    }

    /// The device that it is a view of.
    pub(crate) fn outer(&self) -> Option<&Self> {
        self.view.as_ref().map(|view| &*view.outer)
    }

    /// Whether a file may have an entry for any page of the large one at `at`.
    pub fn is_mapped(&self, at: u64) -> bool {
        let _section = rcu::read_lock();
        let is_mapped = |page: u64| {
            let frame = self
                .frames(at.wrapping_add(page.wrapping_mul(PAGE)), PAGE)
                .filter(|_| !self.is_gone());
            frame.is_none_or(|(frame, _)| {
                // SAFETY: The device is not gone, so by the invariants the page is there in this section.
                let mapping = unsafe { bindings::kext_pfn_mapping(frame, &mut 0) };
                !mapping.is_null()
            })
        };
        (0..HUGE_PAGE / PAGE).any(is_mapped)
    }

    /// Keeps the memory of a device that cannot move from being removed.
    pub(crate) fn pin(&self) -> Result<Pins> {
        match self.stacked || self.is_gone() {
            true => Err(EOPNOTSUPP),
            false => self.driver.survey(self.size()).map(|(_, pins)| pins),
        }
    }
}
