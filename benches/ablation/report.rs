//! Prints results as Markdown.

use crate::machine::{Cost, Machine, median};
use crate::probe::{Counts, Launch};
use crate::{Edges, Outcome};

/// Far more than any cache holds.
const COPIED_WORDS: usize = 128 << 20;

pub struct Report {
    /// The bytes that a copy reads and writes in a second. The simulator has no such thing.
    bandwidth: Option<f64>,
}

impl Report {
    pub fn begin(machine: &impl Machine) -> Outcome<Self> {
        let words = if machine.probe().is_some() { 1024 } else { COPIED_WORDS };
        let (from, mut to) = (machine.upload(&vec![1f32; words])?, machine.zeros(words)?);
        let time = median(|| machine.time(&mut || machine.copy(&from, &mut to)))?;
        if machine.probe().is_some() {
            println!("Counts on {}, for each edge. They are not times.", machine.device());
            return Ok(Self { bandwidth: None });
        }
        let bandwidth = (2 * 4 * words) as f64 / time.as_secs_f64();
        println!("Median times on {}, where a copy reads and writes {:.0} GB/s.", machine.device(), bandwidth / 1e9);
        Ok(Self { bandwidth: Some(bandwidth) })
    }

    pub fn graph(&self, name: &str, edges: &Edges) {
        let most = edges.degrees.iter().max().unwrap_or(&0);
        println!("\n### {name}: {} vertices, {} edges, degrees up to {most}\n", edges.vertices, edges.src.len());
        let figures = match self.bandwidth {
            Some(_) => "ms | share of copy bandwidth",
            None => "sectors | after L1 | atomics | instructions | active lanes | busiest block's share",
        };
        println!("| task | width | variant | {figures} |\n|---|--:|---|{}", "--:|".repeat(figures.split('|').count()));
    }

    /// Every variant is credited with the same bytes: in each of `sweeps`, a row and its number for each edge, and a
    /// row for each vertex. Caches can take the share past 100%.
    pub fn row(&self, edges: &Edges, (task, width, sweeps): (&str, usize, usize), variant: &str, cost: &Cost) {
        let figures = match cost {
            Cost::Time(time) => {
                let bytes = (4 * sweeps * (edges.src.len() * (width + 1) + edges.vertices * width)) as f64;
                let share = bytes / time.as_secs_f64() / self.bandwidth.unwrap_or(f64::NAN);
                format!("{:.4} | {:.0}%", 1e3 * time.as_secs_f64(), 100.0 * share)
            }
            Cost::Counts(launches) => {
                let all: Counts = launches.iter().map(Launch::total).sum();
                let each = [
                    all.sectors_loaded + all.sectors_stored,
                    all.sectors_loaded_after_l1 + all.sectors_stored_after_l1,
                    all.float_atomics + all.integer_atomics,
                    all.instructions,
                ];
                let each = each.map(|count| format!("{:.2}", count as f64 / edges.src.len() as f64)).join(" | ");
                let busiest = launches.iter().flat_map(|launch| &launch.blocks).map(|block| block.instructions).max();
                let busiest = busiest.unwrap_or(0) as f64 / all.instructions as f64;
                format!("{each} | {:.0}% | {:.2}%", 100.0 * all.lane_use(), 100.0 * busiest)
            }
        };
        println!("| {task} | {width} | {variant} | {figures} |");
    }
}
