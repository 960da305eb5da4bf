//! Calls that run on another framework's memory, within its stream.

use super::probe;
use crate::fixtures::{Layer, VERTICES, gpu, graph, turn};
use crate::support::{numbers, random, tensor};
use cudarc::driver::sys;
use sunstar::binding::{Block, Loan};
use sunstar::{DType, Device, Inputs, Mode, Tensor};

/// These numbers as `f32`, `skipped` elements past the start of an allocation.
fn block(device: &Device, numbers: &[f64], skipped: usize) -> Block {
    let owner = tensor(device, [skipped + numbers.len()], &[&vec![0.0; skipped], numbers].concat());
    // SAFETY: the block holds the tensor, which nothing else uses.
    unsafe { Block::new(owner.address() + 4 * skipped as u64, 4 * numbers.len(), owner) }
}

#[test]
#[ignore = "needs the simulated GPU"]
fn tables_are_read_at_any_alignment_and_work_is_ordered_within_a_lent_stream() {
    let (_turn, device, probe) = (turn(), gpu(), probe());
    let ((program, vjp), x) = (Layer::Gcn(16).trace(), random(VERTICES * 16, 1));
    let (state, inputs) = (program.init(&device, 0).unwrap(), Inputs::new().graph("graph", &graph(0)));
    let run = |x: &Tensor, loan: Loan| {
        let (outputs, pullback) = vjp.forward(&state, &inputs.clone().tensor("x", x).lend(loan), Mode::Eval).unwrap();
        [numbers(&outputs[0]), numbers(&pullback.backward(std::slice::from_ref(x)).unwrap()[0])]
    };
    let expected = run(&tensor(&device, [VERTICES, 16], &x), Loan::default());

    let mut stream = std::ptr::null_mut();
    // SAFETY: the calls above have made the GPU's context current.
    unsafe { sys::cuStreamCreate(&mut stream, 1) }.result().unwrap();
    for (skipped, lent) in [(1, stream as u64), (2, 0), (4, stream as u64)] {
        let table = Tensor::lent(&device, [VERTICES, 16], DType::F32, block(&device, &x, skipped)).unwrap();
        let on = device.clone();
        let loan =
            Loan::default().allocator(move |bytes| Some(block(&on, &vec![f64::NAN; bytes.div_ceil(4)], skipped)));
        probe.reset();
        // SAFETY: the stream is the GPU's, and is destroyed last.
        assert_eq!(run(&table, unsafe { loan.stream(lent) }), expected);

        let (waits, launches) = (probe.waits(), probe.calls().kernel_launches);
        let (own, last) = (waits[0][0], waits.len() - 1);
        assert!(own != lent && launches > 0);
        assert_eq!([waits[0], waits[last]], [[own, lent, 0], [lent, own, launches]]);
        // Whatever is launched lies between a wait for the lent stream and that stream's wait.
        assert!(waits.windows(2).all(|pair| pair[0][2] == pair[1][2] || [pair[0][0], pair[1][0]] == [own, lent]));
        assert_eq!(numbers(&table.take_rows(&[1]).unwrap()), numbers(&tensor(&device, [16], &x[16..32])));
    }
    // SAFETY: the stream is live, and no loan has it.
    unsafe { sys::cuStreamDestroy_v2(stream) }.result().unwrap();
}
