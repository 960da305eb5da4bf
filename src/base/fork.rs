//! What survives a `fork`. The child has only the thread that forked, so it must never wait for another of the parent's.
//!
//! Invariant: whatever threads share is behind a [`Lock`] or a [`Once`], and whatever owns threads is [`Uninherited`].

use once_cell::race::OnceBox;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// A number that is larger in a forked child than in its parent. Unlike the process's id, it costs no system call.
pub(crate) fn generation() -> u32 {
    #[cfg(unix)]
    {
        use std::sync::atomic::AtomicBool;
        static IS_COUNTING: AtomicBool = AtomicBool::new(false);
        extern "C" fn count() {
            GENERATION.fetch_add(1, Relaxed);
        }
        // Threads that race here only make a fork count twice.
        if !IS_COUNTING.load(Acquire) {
            // SAFETY: the handler only adds to an atomic, which a forked child may do.
            #[expect(unsafe_code, reason = "the standard library cannot tell of a fork")]
            let failure = unsafe { libc::pthread_atfork(None, None, Some(count)) };
            IS_COUNTING.store(failure == 0, Release);
        }
    }
    GENERATION.load(Relaxed)
}

/// A mutex for what can be made again, such as a cache. A child that finds it locked for good starts from the default.
/// The content must stay valid if a holder panics.
#[derive(Debug, Default)]
pub(crate) struct Lock<T: Default> {
    mutex: Mutex<T>,
    /// The last generation that began to inspect it, and the last that finished.
    inspecting: AtomicU32,
    inspected: AtomicU32,
    replacement: OnceBox<Self>,
}

impl<T: Default> Lock<T> {
    pub const fn new(content: T) -> Self {
        let (inspecting, inspected) = (AtomicU32::new(0), AtomicU32::new(0));
        Self { mutex: Mutex::new(content), inspecting, inspected, replacement: OnceBox::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.lock_in(generation())
    }

    fn lock_in(&self, generation: u32) -> MutexGuard<'_, T> {
        // One thread of a child looks before any may lock, so a holder that it finds is one of the parent's.
        while self.inspected.load(Acquire) != generation {
            if self.inspecting.swap(generation, Relaxed) == generation {
                std::thread::yield_now();
                continue;
            }
            if self.is_held() {
                self.replacement.get_or_init(Box::default);
            }
            self.inspected.store(generation, Release);
        }
        match self.replacement.get() {
            Some(replacement) => replacement.lock_in(generation),
            None => self.mutex.lock().unwrap_or_else(PoisonError::into_inner),
        }
    }

    fn is_held(&self) -> bool {
        matches!(self.mutex.try_lock(), Err(TryLockError::WouldBlock))
    }
}

impl<T: Default> Drop for Lock<T> {
    /// What a lost thread was changing is not fit to be dropped.
    fn drop(&mut self) {
        if self.is_held() {
            std::mem::forget(std::mem::take(&mut self.mutex));
        }
    }
}

/// A value that is made on first need, while other threads wait. A child makes it again if the parent was still at it.
#[derive(Debug)]
pub(crate) struct Once<T> {
    value: OnceBox<T>,
    making: Lock<()>,
}

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self { value: OnceBox::new(), making: Lock::new(()) }
    }

    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let _making = self.making.lock();
            self.value.get_or_init(|| Box::new(make()))
        })
    }
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// A value of the process that made it. A child cannot reach it, and does not drop it.
#[derive(Debug)]
pub(crate) struct Uninherited<T> {
    value: Option<T>,
    generation: u32,
}

impl<T> Uninherited<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), generation: generation() }
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.as_mut().filter(|_| self.generation == generation())
    }
}

impl<T> Drop for Uninherited<T> {
    fn drop(&mut self) {
        if self.generation != generation() {
            std::mem::forget(self.value.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lock_that_a_lost_thread_holds_starts_anew() {
        let [free, held] = [7, 7].map(Lock::new);
        std::mem::forget(held.lock_in(0));
        *held.lock_in(1) += 1;
        assert_eq!([(&free, 1), (&held, 1), (&held, 2)].map(|(lock, now)| *lock.lock_in(now)), [7, 1, 1]);
    }

    #[test]
    fn a_childs_threads_do_not_take_each_other_for_lost() {
        let locks = Vec::from_iter((0..200_000).map(|_| Lock::new(0)));
        std::thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| locks.iter().for_each(|lock| *lock.lock_in(1) += 1)));
        });
        assert!(locks.iter().all(|lock| *lock.lock_in(1) == 4));
    }
}
