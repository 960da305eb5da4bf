//! The card that is simulated: its fixed limits, and what the environment may change.

use std::sync::LazyLock;

pub const MAX_THREADS: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// Shared memory that a block may use without asking for more.
pub const DEFAULT_SHARED: usize = 48 << 10;
pub const MAX_LOCAL: usize = 512 << 10;
pub const MAX_CONSTANT: usize = 64 << 10;

pub struct Card {
    /// Compute capability, as in `sm_90`.
    pub arch: u32,
    pub driver_version: u32,
    pub blas_lt_version: u32,
    pub memory: usize,
    pub check_races: bool,
}

pub static CARD: LazyLock<Card> = LazyLock::new(|| Card {
    arch: setting("GPU_SIM_ARCH", 90, |text| text.trim_start_matches("sm_").replace('.', "").parse().ok()),
    driver_version: setting("GPU_SIM_DRIVER_VERSION", 13000, |text| text.parse().ok()),
    blas_lt_version: setting("GPU_SIM_CUBLASLT_VERSION", 13000, |text| text.parse().ok()),
    memory: setting("GPU_SIM_MEMORY", 16 << 30, parse_bytes),
    check_races: setting("GPU_SIM_RACES", true, |text| text.parse::<u8>().ok().map(|number| number != 0)),
});

impl Card {
    /// Shared memory that a block may use once its function has asked for it.
    pub fn max_shared(&self) -> usize {
        let kibibytes = match self.arch {
            ..80 => 64,
            80 | 87 => 163,
            90..120 => 227,
            _ => 99,
        };
        kibibytes << 10
    }

    /// The newest PTX version that the driver reads.
    pub fn ptx_version(&self) -> (u32, u32) {
        match (self.driver_version / 1000, self.driver_version % 1000 / 10) {
            // CUDA 12.6 brought no new PTX.
            (12, minor @ 6..) => (8, minor - 1),
            (major, minor) => (major.saturating_sub(4), minor),
        }
    }
}

fn setting<T>(name: &str, default: T, parse: impl Fn(&str) -> Option<T>) -> T {
    let Ok(text) = std::env::var(name) else { return default };
    parse(&text).unwrap_or_else(|| {
        // Carrying on with the default would let a test pass without testing what it meant to.
        eprintln!("gpu-sim: cannot understand {name}={text}");
        std::process::exit(2)
    })
}

fn parse_bytes(text: &str) -> Option<usize> {
    let (digits, shift) = [('K', 10), ('M', 20), ('G', 30)]
        .into_iter()
        .find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))
        .unwrap_or((text, 0));
    digits.parse::<usize>().ok()?.checked_mul(1 << shift)
}
