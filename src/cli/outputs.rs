//! Checks on the files that a command will write, made before any work is spent on their content.

use super::report::Outcome;
use std::path::{Path, PathBuf};

/// Refuses an output that could not be written, or that would replace an input or another output.
pub fn check<'a>(
    outputs: impl IntoIterator<Item = &'a PathBuf>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Outcome {
    let mut taken: Vec<_> = inputs.into_iter().map(|input| (resolved(input), "an input")).collect();
    for path in outputs {
        let (refuse, place) =
            (|cause: &str| Err(format!("cannot write {}: {cause}", path.display()).into()), resolved(path));
        match path.metadata() {
            Ok(existing) if existing.is_dir() => return refuse("it is a folder"),
            // A device or a pipe holds nothing to lose.
            Ok(existing) if !existing.is_file() => continue,
            _ => {}
        }
        if let Err(cause) = tempfile::tempfile_in(folder_of(path)) {
            return refuse(&cause.kind().to_string());
        } else if let Some((_, what)) = taken.iter().find(|(known, _)| *known == place) {
            return refuse(&format!("that would replace {what}"));
        }
        taken.push((place, "another output"));
    }
    Ok(())
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// One spelling for each file, whether or not it exists yet.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = |_| folder_of(path).canonicalize().map(|folder| folder.join(path.file_name().unwrap_or_default()));
    path.canonicalize().or_else(in_folder).unwrap_or_else(|_| path.into())
}
