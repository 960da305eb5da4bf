//! Errors and notes, on standard error.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

/// An error of the library, or of writing to standard output.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Whether another process of the same run does the talking.
pub static QUIET: AtomicBool = AtomicBool::new(false);

/// Ends as the parser does for flags that do not go together.
pub fn wrong_flags(message: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}

/// Warns of each of these flags that was typed but is not used.
pub fn warn_of_unused(uses: impl IntoIterator<Item = (&'static str, bool)>) {
    let words: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    for flag in uses.into_iter().filter(|(_, is_used)| !is_used).map(|(name, _)| format!("--{name}")) {
        if words.iter().any(|word| word.split('=').next() == Some(&flag)) {
            tell(format_args!("warning: this model does not use {flag}"));
        }
    }
}

/// Ends the process without allocating or locking, as a signal handler or the allocator must.
#[expect(unsafe_code, reason = "the standard library's ways to write and to exit take locks")]
pub fn exit_now(status: u8, message: std::fmt::Arguments<'_>) -> ! {
    let mut line = io::Cursor::new([0; 256]);
    _ = writeln!(line, "{message}");
    // SAFETY: the buffer is as long as the position in it, at least.
    unsafe {
        libc::write(2, line.get_ref().as_ptr().cast(), line.position() as _);
        libc::_exit(status.into())
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn tell(message: impl std::fmt::Display) {
    if !QUIET.load(Ordering::Relaxed) {
        _ = writeln!(io::stderr(), "{message}");
    }
}
