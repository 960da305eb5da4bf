//! Random graphs whose degrees follow a power law.

/// `edges` edges, each with its reverse, by Chung and Lu's model with the exponent 2.5. Hubs are numbered at random.
pub fn power_law(vertices: usize, edges: usize, seed: u64) -> Vec<(usize, usize)> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut names: Vec<usize> = (0..vertices).collect();
    rng.shuffle(&mut names);
    let mut pick = || names[(rng.f64().powi(3) * vertices as f64) as usize];
    (0..edges / 2).map(|_| (pick(), pick())).flat_map(|(a, b)| [(a, b), (b, a)]).collect()
}
