//! Makes a lack of memory an error with status 1, wherever it shows. Rust and the C library would abort.

#![expect(unsafe_code, reason = "an allocator and a signal handler")]

use std::alloc::{GlobalAlloc, Layout, System};

const HELP: &str = "help: allow the process more (`ulimit -v`), or use fewer --threads, a smaller model, or --fanout";

struct Exiting;

#[global_allocator]
static ALLOCATOR: Exiting = Exiting;

fn or_exit(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        super::report::exit_now(1, format_args!("error: out of memory: cannot allocate {bytes} bytes\n{HELP}"));
    }
    block
}

// SAFETY: every call goes to the system's allocator as it came, and nothing unwinds.
unsafe impl GlobalAlloc for Exiting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        or_exit(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        or_exit(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: passed on to the caller.
        or_exit(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Catches what the allocator does not see: a new thread panics or aborts for want of memory, and a stack that cannot
/// grow is a fault. With memory to spare, each takes its usual course.
#[cfg(unix)]
pub fn watch() {
    use std::ptr::{null, null_mut};
    const FAULTS: [libc::c_int; 2] = [libc::SIGABRT, libc::SIGSEGV];
    static USUAL: std::sync::OnceLock<[libc::sigaction; 2]> = std::sync::OnceLock::new();

    extern "C" fn fault(signal: libc::c_int) {
        exit_if_short();
        let usual = USUAL.get().map_or(null(), |usual| &usual[usize::from(signal == FAULTS[1])]);
        // SAFETY: this is the action that the signal had. The fault comes again when the handler returns.
        unsafe { libc::sigaction(signal, usual, null_mut()) };
    }

    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        exit_if_short();
        usual(panic);
    }));
    // SAFETY: an action of zeros is valid, both pointers are to live ones, and the handler makes only system calls.
    let replace = |signal| unsafe {
        let [mut ours, mut usual]: [libc::sigaction; 2] = std::mem::zeroed();
        ours.sa_sigaction = fault as extern "C" fn(libc::c_int) as libc::sighandler_t;
        ours.sa_flags = libc::SA_ONSTACK | libc::SA_RESETHAND;
        libc::sigaction(signal, &ours, &mut usual);
        usual
    };
    _ = USUAL.set(FAULTS.map(replace));
}

/// Exits if the system has just refused this thread memory, or has not a megabyte left for the process.
#[cfg(unix)]
fn exit_if_short() {
    let was_refused = std::io::Error::last_os_error().kind() == std::io::ErrorKind::OutOfMemory;
    if was_refused || memmap2::MmapMut::map_anon(1 << 20).is_err() {
        super::report::exit_now(1, format_args!("error: out of memory\n{HELP}"));
    }
}
