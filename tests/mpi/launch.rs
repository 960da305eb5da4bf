//! Starts jobs under `mpirun`, and ends those that hang.

use std::fs::File;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use sunstar::mpi::World;

const DEADLINE: Duration = Duration::from_secs(120);
const IS_RANK: &str = "SUNSTAR_TEST_IS_RANK";

/// Makes a test of a function of a world, which runs in one job of each size.
macro_rules! across_ranks {
    ($($(#[$attribute:meta])* $name:ident: $sizes:expr;)+) => {
        mod on_ranks {$(
            #[test]
            $(#[$attribute])*
            fn $name() {
                for job in crate::launch::rerun(concat!(module_path!(), "::", stringify!($name)), &$sizes, super::$name) {
                    job.assert_success();
                }
            }
        )+}
    };
}
pub(crate) use across_ranks;

/// Runs the test at `path` again in jobs of these sizes. In such a job, runs `body` instead.
pub fn rerun(path: &str, sizes: &[usize], body: fn(World)) -> Vec<Ended> {
    if std::env::var_os(IS_RANK).is_some() {
        body(World::join().unwrap());
        return Vec::new();
    }
    let run = |&size: &usize| {
        let mut command = mpirun(size);
        command.arg(std::env::current_exe().unwrap()).env(IS_RANK, "1");
        command.args([path.split_once("::").unwrap().1, "--exact", "--include-ignored", "--nocapture"]);
        let ended = Job::start(&mut command).wait();
        assert!(ended.out.contains("running 1 test"), "{path} did not start: {}", ended.err);
        ended
    };
    sizes.iter().map(run).collect()
}

pub fn mpirun(ranks: usize) -> Command {
    let mut command = Command::new("mpirun");
    command.args(["-n", &ranks.to_string()]);
    command
}

/// The command with these words, under `mpirun` unless `ranks` is 0.
pub fn sunstar(ranks: usize, folder: &std::path::Path, words: &str) -> Command {
    let mut command = if ranks == 0 { Command::new(SUNSTAR) } else { mpirun(ranks) };
    command.args((ranks > 0).then_some(SUNSTAR)).args(words.split(' ')).current_dir(folder);
    command
}

pub const SUNSTAR: &str = env!("CARGO_BIN_EXE_sunstar");

pub struct Job {
    pub child: Child,
    logs: tempfile::TempDir,
}

pub struct Ended {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

pub fn run(mut command: Command) -> Ended {
    Job::start(&mut command).wait()
}

impl Job {
    pub fn start(command: &mut Command) -> Self {
        let logs = tempfile::tempdir().unwrap();
        let [out, err] = ["out", "err"].map(|name| File::create(logs.path().join(name)).unwrap());
        Self { child: command.stdin(Stdio::null()).stdout(out).stderr(err).spawn().unwrap(), logs }
    }

    pub fn wait(mut self) -> Ended {
        let child = &mut self.child;
        wait_until("the job ends", || child.try_wait().unwrap().is_some());
        let [out, err] = ["out", "err"].map(|name| std::fs::read_to_string(self.logs.path().join(name)).unwrap());
        Ended { status: self.child.wait().unwrap().code(), out, err }
    }
}

impl Drop for Job {
    /// The launcher's ranks end with it.
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < DEADLINE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Ended {
    #[track_caller]
    pub fn assert_success(&self) {
        assert_eq!(self.status, Some(0), "{}{}", self.out, self.err);
    }

    /// The one JSON object that a successful command printed.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        self.assert_success();
        serde_json::from_str(&self.out).unwrap()
    }

    /// Checks that the command failed, and said why just once.
    #[track_caller]
    pub fn assert_error(&self, cause: &str) {
        assert_eq!(self.status, Some(1), "{}{}", self.out, self.err);
        assert!(self.err.contains(cause) && self.err.matches("error: ").count() == 1, "{}", self.err);
    }
}
