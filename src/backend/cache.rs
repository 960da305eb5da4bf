//! Compiled kernels on disk, with a folder for each kind of compiler.
//!
//! An entry is a file that ends in the SHA-256 of what comes before. It is written under another name and renamed, and a
//! reader that loses it to eviction has its content already, so processes share the folder without a lock. A damaged
//! entry is built again, and a folder that cannot be written only costs time.
//!
//! Invariant: entries are evicted only on adding one to their folder, which shows that their compiler is here and works.

use crate::base::files::{cache_folder, write_atomically};
use crate::base::fork::Lock;
use crate::base::{Result, bytes_from_env};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const DEFAULT_LIMIT: u64 = 512 << 20;
/// An entry's time says when it was last used, to within this.
const RECENT: Duration = Duration::from_secs(60);

/// A name that follows from all the parts.
pub(super) fn fingerprint(parts: &[impl AsRef<[u8]>]) -> String {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0]));
    hash.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The folder of one kind's entries.
pub(super) fn folder(kind: &str) -> Option<PathBuf> {
    Some(cache_folder()?.join("kernels-v1").join(kind))
}

/// An entry's content, if it is whole.
pub(super) fn read(entry: &Path) -> Option<Vec<u8>> {
    let (mut file, mut content) = (File::open(entry).ok()?, Vec::new());
    file.read_to_end(&mut content).ok()?;
    if file.metadata().and_then(|about| about.modified()).is_ok_and(|used| used.elapsed().is_ok_and(|age| age > RECENT))
    {
        _ = file.set_modified(SystemTime::now());
    }
    let sum = content.split_off(content.len().checked_sub(32)?);
    (Sha256::digest(&content)[..] == sum[..]).then_some(content)
}

/// Adds what the compiler of `kind` has just made, if it can, and keeps that folder to its limit.
pub(super) fn write(kind: &str, entry: &Path, content: &[u8]) -> Result<()> {
    let (limit, bytes) =
        (bytes_from_env("SUNSTAR_CACHE_LIMIT")?.unwrap_or(DEFAULT_LIMIT), [content, &Sha256::digest(content)].concat());
    if entry.parent().is_some_and(|parent| std::fs::create_dir_all(parent).is_ok())
        && write_atomically(entry, |file| file.write_all(&bytes)).is_ok()
        && let Some(folder) = folder(kind)
    {
        // Other processes' entries may be missed while one evicts, and then count from the next eviction.
        static TALLYING: Lock<()> = Lock::new(());
        let _tallying = TALLYING.lock();
        let tally = folder.with_extension("bytes");
        if add_to_tally(&tally, bytes.len()).is_none_or(|total| total > limit) {
            let left = evict(&folder, limit);
            _ = write_atomically(&tally, |file| writeln!(file, "{left}"));
        }
    }
    Ok(())
}

/// The folder's size, from a file with a line for its last count and for each entry since. That spares listing the
/// folder for each kernel. `None` if there is no count to go by.
fn add_to_tally(tally: &Path, bytes: usize) -> Option<u64> {
    File::options().append(true).open(tally).ok()?.write_all(format!("{bytes}\n").as_bytes()).ok()?;
    std::fs::read_to_string(tally).ok()?.lines().try_fold(0u64, |total, line| total.checked_add(line.parse().ok()?))
}

/// If the folder is over its limit, removes the entries that were used longest ago, and a quarter more so that this
/// is seldom. Returns the bytes that are left.
fn evict(folder: &Path, limit: u64) -> u64 {
    let mut entries = Vec::new();
    list(folder, &mut entries);
    entries.sort();
    let mut total = entries.iter().map(|(_, bytes, _)| bytes).sum();
    let wanted = if total > limit { limit - limit / 4 } else { limit };
    for (_, bytes, entry) in entries {
        if total <= wanted {
            break;
        }
        // Another process may have been sooner.
        if std::fs::remove_file(&entry).is_ok() || !entry.exists() {
            total -= bytes;
            _ = entry.parent().filter(|&parent| parent != folder).map(std::fs::remove_dir);
        }
    }
    total
}

/// Adds each file under `folder`, with its last use and its size. Links are not followed.
fn list(folder: &Path, entries: &mut Vec<(SystemTime, u64, PathBuf)>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(about) if about.is_dir() => list(&entry.path(), entries),
            Ok(about) if about.is_file() => {
                entries.extend(about.modified().map(|used| (used, about.len(), entry.path())))
            }
            _ => {}
        }
    }
}
