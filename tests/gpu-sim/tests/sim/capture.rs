//! Graphs, and what may not happen while one is being captured.

use std::ptr::null_mut;

use cudarc::driver::sys::{CUgraphExec, CUresult, CUstreamCaptureMode};

use crate::support::{Gpu, Outcome, driver, is_alone};

const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
const THREAD_LOCAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;

pub fn capture(gpu: &Gpu, work: impl FnOnce()) -> Outcome<CUgraphExec> {
    capture_in(THREAD_LOCAL, gpu, work)
}

fn capture_in(mode: CUstreamCaptureMode, gpu: &Gpu, work: impl FnOnce()) -> Outcome<CUgraphExec> {
    let (mut graph, mut executable) = (null_mut(), null_mut());
    driver!(cuStreamBeginCapture_v2(gpu.stream, mode))?;
    work();
    driver!(cuStreamEndCapture(gpu.stream, &mut graph))?;
    driver!(cuGraphInstantiateWithFlags(&mut executable, graph, 0))?;
    driver!(cuGraphDestroy(graph))?;
    Ok(executable)
}

#[test]
fn captured_work_runs_only_when_replayed() {
    let gpu = Gpu::new();
    let kernel = gpu.compile("KERNEL(int* x, int by) { x[0] += by + x[1]; x[1] = 100; }");
    let x = gpu.upload(&[1, 50]);
    gpu.probe.record(true);
    let graph = capture(&gpu, || {
        driver!(cuMemsetD32Async(x + 4, 2, 1, gpu.stream)).unwrap();
        gpu.launch(kernel, 1, 1, &[x, 10]).unwrap();
    });
    let graph = graph.unwrap();
    let replay = || driver!(cuGraphLaunch(graph, gpu.stream));
    assert_eq!(gpu.download::<i32>(x, 2), [1, 50]);
    gpu.probe.fail_launch(2);
    assert_eq!([replay().is_ok(), replay().is_ok(), replay().is_ok()], [true, false, true]);
    assert_eq!(gpu.download::<i32>(x, 2), [25, 100]);
    let calls = gpu.probe.calls();
    assert_eq!((calls.kernel_launches, calls.graph_launches, gpu.probe.launches().len()), (1, 2, 2));

    driver!(cuModuleUnload(kernel.module)).unwrap();
    gpu.refuses(replay(), CUresult::CUDA_ERROR_INVALID_HANDLE, "unloaded");
    driver!(cuMemFree_v2(x)).unwrap();
    gpu.refuses(replay(), CUresult::CUDA_ERROR_INVALID_VALUE, "use after free");
    driver!(cuGraphExecDestroy(graph)).unwrap();
    gpu.refuses(replay(), CUresult::CUDA_ERROR_INVALID_HANDLE, "not a live handle");
}

#[test]
fn forbidden_calls_invalidate_the_capture() {
    let gpu = Gpu::new();
    let (x, empty, mut event) = (gpu.allocate(4), capture(&gpu, || ()).unwrap(), null_mut());
    driver!(cuEventCreate(&mut event, 0)).unwrap();
    driver!(cuEventRecord(event, gpu.stream)).unwrap();
    let record_and_wait =
        || driver!(cuEventRecord(event, gpu.stream)).and_then(|()| driver!(cuEventSynchronize(event)));
    let calls: [(&dyn Fn() -> Outcome, CUresult); 8] = [
        (&|| driver!(cuMemAlloc_v2(&mut 0, 4)), UNSUPPORTED),
        (&|| driver!(cuMemFree_v2(x)), UNSUPPORTED),
        (&|| driver!(cuMemAllocAsync(&mut 0, 4, gpu.stream)), CUresult::CUDA_ERROR_NOT_SUPPORTED),
        (&|| driver!(cuMemFreeAsync(x, gpu.stream)), CUresult::CUDA_ERROR_INVALID_VALUE),
        (&|| driver!(cuStreamSynchronize(gpu.stream)), UNSUPPORTED),
        (&|| driver!(cuGraphLaunch(empty, gpu.stream)), UNSUPPORTED),
        (&|| driver!(cuStreamWaitEvent(gpu.stream, event, 0)), CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION),
        (&record_and_wait, CUresult::CUDA_ERROR_CAPTURED_EVENT),
    ];
    for (call, code) in calls {
        let graph = capture(&gpu, || {
            gpu.refuses(call(), code, "capture");
            gpu.refuses(driver!(cuMemsetD8Async(x, 0, 4, gpu.stream)), INVALIDATED, "invalidated");
        });
        gpu.refuses(graph, INVALIDATED, "invalidated");
        driver!(cuStreamSynchronize(gpu.stream)).unwrap();
    }
}

#[test]
fn beginning_and_ending_in_the_wrong_place() {
    let gpu = Gpu::new();
    gpu.refuses(driver!(cuStreamBeginCapture_v2(null_mut(), THREAD_LOCAL)), UNSUPPORTED, "legacy stream");
    gpu.refuses(
        driver!(cuStreamEndCapture(gpu.stream, &mut null_mut())),
        CUresult::CUDA_ERROR_ILLEGAL_STATE,
        "not capturing",
    );
    driver!(cuStreamBeginCapture_v2(gpu.stream, THREAD_LOCAL)).unwrap();
    gpu.refuses(capture(&gpu, || ()), CUresult::CUDA_ERROR_ILLEGAL_STATE, "already capturing");
    let stream = gpu.stream as usize;
    let ended = elsewhere(move || driver!(cuStreamEndCapture(stream as _, &mut null_mut())));
    assert_eq!(ended.unwrap_err().0, CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
}

/// Alone, because these captures would disturb other tests.
#[test]
fn what_other_threads_and_streams_may_do() {
    if !is_alone("capture::what_other_threads_and_streams_may_do", &[]) {
        return;
    }
    let mut gpu = Gpu::new();
    let allocate = || driver!(cuMemAlloc_v2(&mut 0, 4));
    capture(&gpu, || elsewhere(allocate).unwrap()).unwrap();
    capture_in(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED, &gpu, || allocate().unwrap()).unwrap();
    let global = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    capture_in(global, &gpu, || assert_eq!(elsewhere(allocate).unwrap_err().0, UNSUPPORTED)).unwrap_err();
    capture(&gpu, || assert_eq!(elsewhere(|| driver!(cuCtxSynchronize())).unwrap_err().0, UNSUPPORTED)).unwrap_err();

    let x = gpu.allocate(4);
    capture(&gpu, || driver!(cuMemsetD8_v2(x, 0, 4)).unwrap()).unwrap();
    driver!(cuStreamCreate(&mut gpu.stream, 0)).unwrap();
    let implicit = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    capture(&gpu, || gpu.refuses(driver!(cuMemsetD8_v2(x, 0, 4)), implicit, "legacy stream")).unwrap_err();
}

fn elsewhere(call: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    let with_context = || {
        Gpu::new();
        call()
    };
    std::thread::spawn(with_context).join().unwrap()
}
