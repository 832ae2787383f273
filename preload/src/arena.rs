// SPDX-License-Identifier: GPL-2.0

//! The library's own memory, and the protection key that closes it and the coffers to the program.
//!
//! It has a heap of its own, since a batch would persist a stray store to the core's memory with a good checksum,
//! and since a signal handler may call `write` from within `malloc`. A child gets all of it as zeros, however it was
//! forked, and so starts afresh.

use std::alloc::{GlobalAlloc, Layout};
use std::arch::asm;
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicUsize};

use dlmalloc::Dlmalloc;
use pmfs_borrower::Pace;
use rustix_futex_sync::Mutex;

use crate::mapping::Linux;
use crate::thread::{self, Thread};

pub(crate) type Library = pmfs_borrower::Library<Linux>;

/// The addresses that are set aside. Only what is used becomes memory.
const SIZE: usize = 1 << 30;
const PAGE: usize = 4096;
const HEADER: usize = size_of::<Arena>().next_multiple_of(PAGE);
/// The most mappings of loans, those that have ended and are still in use included.
const MAPPINGS: usize = 16;
/// Most calls make and free a few blocks of up to so many steps.
const SMALL_SIZES: usize = 20;
const STEP: usize = 32;
const ALIGN: usize = 16;
const DISABLE_ACCESS: usize = 1;

/// It lies at the start of the addresses, and zeros are a valid one.
struct Arena {
    is_claimed: AtomicBool,
    has_heap: AtomicBool,
    is_ready: AtomicBool,
    /// The start and the end of each mapping, and how many places have ever been used.
    mappings: [[AtomicUsize; 2]; MAPPINGS],
    used: AtomicUsize,
    heap: UnsafeCell<MaybeUninit<Mutex<Blocks>>>,
    library: UnsafeCell<MaybeUninit<Library>>,
}

static ARENA: AtomicPtr<Arena> = AtomicPtr::new(null_mut());
static KEY: AtomicI32 = AtomicI32::new(0);
/// The bits of a thread's rights that belong to other keys.
static OTHER_RIGHTS: AtomicU32 = AtomicU32::new(0);
static IS_EAGER: AtomicBool = AtomicBool::new(false);

/// Makes a range readable and writable for whoever has opened the key.
///
/// # Safety
///
/// The range is the library's.
unsafe fn protect(start: *mut u8, len: usize) -> bool {
    // SAFETY: By the contract.
    unsafe {
        libc::syscall(
            libc::SYS_pkey_mprotect,
            start,
            len,
            libc::PROT_READ | libc::PROT_WRITE,
            KEY.load(Relaxed),
        ) == 0
    }
}

/// Without a key or the addresses there is no arena, and every call goes to the kernel.
extern "C" fn start() {
    // SAFETY: The program has no other thread yet, and the mapping is new.
    unsafe {
        let errno = *libc::__errno_location();
        IS_EAGER.store(!libc::getenv(c"PMFS_EAGER".as_ptr()).is_null(), Relaxed);
        KEY.store(
            libc::syscall(libc::SYS_pkey_alloc, 0usize, DISABLE_ACCESS) as i32,
            Relaxed,
        );
        if KEY.load(Relaxed) > 0 {
            OTHER_RIGHTS.store(!(3 << (2 * KEY.load(Relaxed))), Relaxed);
            let arena = libc::mmap(
                null_mut(),
                SIZE,
                libc::PROT_NONE,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
                -1,
                0,
            );
            if arena != libc::MAP_FAILED
                && libc::madvise(arena, SIZE, libc::MADV_WIPEONFORK) == 0
                && protect(arena.cast(), HEADER)
            {
                ARENA.store(arena.cast(), Release);
            }
        }
        *libc::__errno_location() = errno;
    }
}

#[used]
#[link_section = ".init_array"]
static START: extern "C" fn() = start;

/// Gives the heap the arena's addresses, in order and for good.
struct Break(Cell<usize>);

// SAFETY: Each range is new, is aligned to pages, and is never taken back.
unsafe impl dlmalloc::Allocator for Break {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let (used, size) = (self.0.get(), size.next_multiple_of(PAGE));
        let start = ARENA.load(Relaxed).cast::<u8>().wrapping_add(used);
        // SAFETY: It lies within the arena.
        if size > SIZE - used || !unsafe { protect(start, size) } {
            return (null_mut(), 0, 0);
        }
        self.0.set(used + size);
        (start, size, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        PAGE
    }
}

/// The arena, for a thread that is inside a call.
fn arena() -> Option<&'static Arena> {
    // SAFETY: It is never unmapped, any bytes that it has are valid, and such a thread has opened the key.
    unsafe { ARENA.load(Relaxed).as_ref() }
}

/// The small blocks that have been freed, in a list for each size, and all other memory.
///
/// # Invariants
///
/// Each list is null, or a free block of its size whose first word is the rest of the list.
struct Blocks {
    lists: [*mut u8; SMALL_SIZES],
    rest: Dlmalloc<Break>,
}

impl Blocks {
    /// The list for `layout`, if it has one, and the size of the block.
    #[inline(always)]
    fn class(layout: Layout) -> (usize, usize) {
        let list = layout.size().div_ceil(STEP);
        match layout.align() <= ALIGN && list < SMALL_SIZES {
            true => (list, list * STEP),
            false => (SMALL_SIZES, layout.size()),
        }
    }

    /// A block that no list has.
    ///
    /// # Safety
    ///
    /// The arguments are those of a layout that is not empty.
    #[inline(never)]
    unsafe fn take_other(&mut self, size: usize, align: usize) -> *mut u8 {
        // SAFETY: By the contract.
        unsafe { self.rest.malloc(size, align.max(ALIGN)) }
    }

    /// # Safety
    ///
    /// `block` has come from [`take_other`](Self::take_other), with the same arguments.
    #[inline(never)]
    unsafe fn give_other(&mut self, block: *mut u8, size: usize, align: usize) {
        // SAFETY: By the contract.
        unsafe { self.rest.free(block, size, align.max(ALIGN)) }
    }
}

struct Heap;

impl Heap {
    #[inline(always)]
    fn with<R>(work: impl FnOnce(&mut Blocks) -> R) -> Option<R> {
        let arena = arena().filter(|arena| arena.has_heap.load(Relaxed))?;
        // SAFETY: The flag says that it has been made.
        let heap = unsafe { (*arena.heap.get()).assume_init_ref() };
        Some(work(&mut heap.lock()))
    }
}

// SAFETY: A block has the size of its class, and is in one list only while it is free. Nothing here allocates
// outside `enter`.
unsafe impl GlobalAlloc for Heap {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (list, size) = Blocks::class(layout);
        // SAFETY: By the contract and the invariants.
        let block = Self::with(|heap| unsafe {
            match heap.lists.get_mut(list).filter(|first| !first.is_null()) {
                Some(first) => {
                    let rest = first.cast::<*mut u8>().read();
                    std::mem::replace(first, rest)
                }
                None => heap.take_other(size, layout.align()),
            }
        });
        block.unwrap_or(null_mut())
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (list, size) = Blocks::class(layout);
        // SAFETY: By the contract it has come from there, so it has room for an aligned word.
        Self::with(|heap| unsafe {
            match heap.lists.get_mut(list) {
                Some(first) => block
                    .cast::<*mut u8>()
                    .write(std::mem::replace(first, block)),
                None => heap.give_other(block, size, layout.align()),
            }
        });
    }
}

#[global_allocator]
static HEAP: Heap = Heap;

impl Arena {
    /// Makes the heap and the library, unless another thread is at it.
    #[cold]
    fn prepare(&self) -> bool {
        if self.is_claimed.swap(true, Acquire) {
            return false;
        }
        // SAFETY: Only this thread has the claim, and nobody looks before the flags are set.
        unsafe {
            (*self.heap.get()).write(Mutex::new(Blocks {
                lists: [null_mut(); SMALL_SIZES],
                rest: Dlmalloc::new_with_allocator(Break(Cell::new(HEADER))),
            }));
            self.has_heap.store(true, Relaxed);
            (*self.library.get()).write(Library::new(if IS_EAGER.load(Relaxed) {
                Pace::Eager
            } else {
                Pace::Thrifty
            }));
        }
        self.is_ready.store(true, Release);
        true
    }
}

#[inline(always)]
fn set_rights(rights: u32) {
    // SAFETY: There is a key, so the CPU has the instruction.
    unsafe {
        asm!("wrpkru", in("eax") rights, in("ecx") 0, in("edx") 0, options(nostack, preserves_flags))
    };
}

/// Ends the process if it is dropped, so that no panic reaches the program.
struct Unwinding;

impl Drop for Unwinding {
    fn drop(&mut self) {
        std::process::abort();
    }
}

/// Runs `serve` with the key open, and leaves `errno` as it was.
#[inline(always)]
pub(crate) fn enter<T>(serve: impl FnOnce(&Library) -> Option<T>) -> Option<T> {
    let arena = ARENA.load(Acquire);
    if arena.is_null() {
        return None;
    }
    thread::with(
        #[inline(always)]
        |Thread { is_inside, .. }| {
            if is_inside.replace(true) {
                return None;
            }
            let rights: u32;
            // SAFETY: There is a key, so the CPU has the instruction. With it open the arena can be used, and its
            // library once that is ready. `errno` is this thread's.
            unsafe {
                asm!("rdpkru", out("eax") rights, in("ecx") 0, out("edx") _, options(nomem, nostack, preserves_flags));
                set_rights(rights & OTHER_RIGHTS.load(Relaxed));
                let (arena, errno) = (&*arena, libc::__errno_location());
                let before = *errno;
                let unwinding = Unwinding;
                let answer = match arena.is_ready.load(Acquire) || arena.prepare() {
                    true => serve((*arena.library.get()).assume_init_ref()),
                    false => None,
                };
                std::mem::forget(unwinding);
                *errno = before;
                set_rights(rights);
                is_inside.set(false);
                answer
            }
        },
    )
}

/// [`enter`], for what has no answer.
#[inline(always)]
pub(crate) fn tell(news: impl FnOnce(&Library)) {
    enter(|library| {
        news(library);
        Some(())
    });
}

/// Whether none of a buffer of the program's lies under the key. This is for a thread that is inside a call.
#[inline(always)]
pub(crate) fn is_outside(start: usize, len: usize) -> bool {
    let Some(arena) = arena() else { return false };
    let (end, base) = (start.saturating_add(len), std::ptr::from_ref(arena).addr());
    let misses = |range: Range<usize>| end <= range.start || start >= range.end;
    let (used, [first, ..]) = (arena.used.load(Relaxed), &arena.mappings);
    let misses_mapping =
        |[from, to]: &[AtomicUsize; 2]| misses(from.load(Relaxed)..to.load(Relaxed));
    // What lies in the first page or among the kernel's addresses is for the kernel to refuse.
    start >= PAGE
        && end < 1 << 47
        && misses(base..base + SIZE)
        && misses_mapping(first)
        && (used <= 1 || arena.mappings.iter().take(used).all(misses_mapping))
}

/// Puts the mapping of a loan under the key, and returns its place among those.
///
/// # Safety
///
/// The range is that mapping, and the thread is inside a call.
pub(crate) unsafe fn guard(start: *mut u8, len: usize) -> Option<usize> {
    // SAFETY: By the contract.
    let arena = arena().filter(|_| unsafe { protect(start, len) })?;
    let place = arena.mappings.iter().position(|[from, _]| {
        from.compare_exchange(0, start.addr(), Relaxed, Relaxed)
            .is_ok()
    })?;
    arena.mappings[place][1].store(start.addr() + len, Relaxed);
    arena.used.fetch_max(place + 1, Relaxed);
    Some(place)
}

/// Frees such a place.
pub(crate) fn unguard(place: usize) {
    arena().inspect(|arena| {
        arena.mappings[place]
            .iter()
            .rev()
            .for_each(|end| end.store(0, Relaxed))
    });
}
