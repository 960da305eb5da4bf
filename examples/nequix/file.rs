//! Nequix's own file: a line of JSON, then its arrays as `.npy`, in the order of the model's fields.

use serde::Deserialize;
use std::error::Error;
use std::io::{BufRead, BufReader};
use std::path::Path;
use sunstar::{Device, Tensor};

#[derive(Deserialize)]
pub struct Config {
    pub cutoff: f64,
    pub atomic_numbers: Vec<usize>,
    pub avg_n_neighbors: f64,
    pub scale: f64,
    pub shift: f64,
    hidden_irreps: String,
    pub lmax: usize,
    pub n_layers: usize,
    pub radial_basis_size: usize,
    pub radial_mlp_size: usize,
    pub radial_mlp_layers: usize,
    pub radial_polynomial_p: f64,
    index_weights: bool,
    pub layer_norm: bool,
    /// The channels of each degree.
    #[serde(skip)]
    pub widths: Vec<usize>,
}

pub fn read(path: &Path, device: &Device) -> Result<(Config, Vec<Tensor>), Box<dyn Error>> {
    let (mut file, mut line) = (BufReader::new(std::fs::File::open(path)?), Vec::new());
    file.read_until(b'\n', &mut line)?;
    let mut config: Config =
        serde_json::from_slice(&line).map_err(|cause| format!("this is no Nequix model: {cause}"))?;
    config.atomic_numbers.sort_unstable();
    for (degree, part) in config.hidden_irreps.split('+').enumerate() {
        let width = part.trim().strip_suffix(&format!("x{degree}{}", ["e", "o"][degree % 2]));
        config.widths.push(width.ok_or("hidden_irreps must go 0e, 1o, 2e and so on")?.parse()?);
    }
    if config.index_weights || config.radial_polynomial_p.fract() != 0.0 {
        return Err("index_weights, and a radial_polynomial_p that is not whole, are not supported".into());
    }
    let mut arrays = Vec::new();
    // A line end may follow the last array.
    while !matches!(file.fill_buf()?, [] | [b'\n']) {
        let array = npyz::NpyFile::new(&mut file)?;
        if array.order() != npyz::Order::C {
            return Err(format!("array {} is in Fortran's order", arrays.len()).into());
        }
        let shape = Vec::from_iter(array.shape().iter().map(|&length| length as usize));
        arrays.push(Tensor::new(device, shape, &array.data::<f32>()?.collect::<Result<Vec<_>, _>>()?)?);
    }
    Ok((config, arrays))
}
