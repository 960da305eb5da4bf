//! Tensors on a GPU.

use crate::fixtures::{gpu, turn};
use crate::support::{numbers, typed};
use sunstar::{DType, Device, ErrorKind};

#[test]
#[ignore = "needs a GPU, or the simulated one"]
fn rows_of_any_size_can_be_taken() {
    let _turn = turn();
    let (device, many) = (gpu(), (0..300).map(|row| row * 5 % 7).collect::<Vec<_>>());
    for dtype in [DType::Bool, DType::F16, DType::F32, DType::I64] {
        for width in [0, 1, 3, 4, 16, 33] {
            let elements: Vec<f64> = (0..7 * width).map(|at| (at * at % 11) as f64).collect();
            let table = typed(&device, dtype, [7, width], &elements);
            let stored = numbers(&table);
            for rows in [&[][..], &[6], &many] {
                let expected: Vec<f64> = rows.iter().flat_map(|row| &stored[row * width..][..width]).copied().collect();
                let taken = table.take_rows(rows).unwrap();
                assert_eq!((taken.shape(), numbers(&taken)), (&[rows.len(), width][..], expected), "{dtype}");
            }
            assert_eq!(table.take_rows(&[7]).unwrap_err().kind(), ErrorKind::Input);
        }
    }
}

#[test]
#[ignore = "needs a GPU, or the simulated one"]
fn a_gpu_that_is_not_there_is_an_error() {
    let _turn = turn();
    let error = Device::cuda(1000).unwrap_err();
    assert!(error.kind() == ErrorKind::Device && error.to_string().contains("there is no GPU 1000"), "{error}");
}
