//! The `sunstar` command, which uses the public library alone.

mod cli;

fn main() -> std::process::ExitCode {
    cli::run()
}
