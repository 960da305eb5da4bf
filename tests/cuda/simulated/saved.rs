//! An exported program on a GPU whose machine has no NVRTC.

use super::probe;
use crate::fixtures::{printed, sunstar};

#[test]
#[ignore = "needs the simulated GPU"]
fn a_program_runs_without_nvrtc_on_its_gpu_and_later_ones() {
    probe();
    let folder = tempfile::tempdir().unwrap();
    let command = |line: &str| {
        let mut command = sunstar(line);
        command.current_dir(folder.path());
        command
    };
    printed(&mut command("train --device reference --layers 1 --epochs 0 --save weights"));
    printed(&mut command("infer --device cuda --weights weights --out expected.npy"));
    printed(&mut command("export --weights weights --out model --target sm_80"));
    let simulator = std::env::split_paths(&std::env::var_os("LD_LIBRARY_PATH").unwrap())
        .find(|all| all.join("libcuda.so").exists());
    let serve = |flags: &str, arch: &str| {
        let mut command = command(&format!("infer --device cuda --out found.npy {flags}"));
        command.env_clear().envs([("HOME", folder.path()), ("LD_LIBRARY_PATH", simulator.as_ref().unwrap())]);
        command.env("GPU_SIM_ARCH", arch).output().unwrap()
    };
    let said = |output: std::process::Output| String::from_utf8(output.stderr).unwrap();
    let without = said(serve("--weights weights", "90"));
    if !without.contains("NVRTC, which compiles CUDA kernels, was not found") {
        return eprintln!("Not run: NVRTC is installed where it cannot be hidden.");
    }
    for arch in ["80", "90"] {
        assert_eq!(said(serve("--program model", arch)), "");
        let [found, expected] =
            ["found.npy", "expected.npy"].map(|name| std::fs::read(folder.path().join(name)).unwrap());
        assert!(found == expected);
    }
    let older = said(serve("--program model", "75"));
    assert!(older.contains("kernels for sm_80, but this device lacks") && older.contains("NVRTC"), "{older}");
}
