//! Work that is captured once as a CUDA graph, and then launched as a whole.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use candle_core::cuda::WrapErr;
use candle_core::{Error, Result, Tensor, bail};
use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{self, CUgraphInstantiate_flags_enum, CUstreamCaptureMode};

use super::{Gpu, lock};
use crate::relative_error;
use crate::replay::Work;

/// A graph runs the same kernels on the same values as the plain launches, so it should not differ at all.
const TOLERANCE: f64 = 1e-4;
const USUAL_CLOCK: f64 = 2e9;
const LONGEST_RUN_S: f64 = 0.1;

/// Whether graphs have been seen to work on a GPU.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    Unchecked,
    Checked,
    Refused,
}

/// The first run is plain and makes the plans, and the capture is made while the GPU is busy with it.
pub struct Graph {
    gpu: Arc<Gpu>,
    captured: Option<Captured>,
}

struct Captured {
    graph: CudaGraph,
    /// A graph reads and writes fixed addresses, so values are copied in and out of these.
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    evictions: usize,
}

impl Graph {
    /// A graph saves about 3 ms of launching in each run, and its check costs a whole run. That pays only for short
    /// work. The length is reckoned from the card, so that no timing decides.
    pub fn if_it_pays(gpu: &Arc<Gpu>, multiplications: f64) -> Option<Self> {
        let per_clock = match gpu.capability {
            80 => 1024.0,
            90..120 => 2048.0,
            _ => 256.0,
        };
        let seconds = multiplications / (gpu.multiprocessors as f64 * per_clock * USUAL_CLOCK);
        (seconds <= LONGEST_RUN_S).then(|| Self { gpu: gpu.clone(), captured: None })
    }

    /// `work` must be the same each time, and whatever it reads must stay where it is.
    pub fn run(&mut self, work: &Work, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if *lock(&self.gpu.graphs) == Trust::Refused {
            return work(inputs);
        }
        match self.captured.as_ref().filter(|captured| captured.serves(&self.gpu, inputs)) {
            Some(captured) => captured.launch(&self.gpu, work, inputs).or_else(|error| {
                self.refuse(&error);
                work(inputs)
            }),
            None => self.run_and_capture(work, inputs),
        }
    }

    fn run_and_capture(&mut self, work: &Work, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.release();
        // candle uploads the strides of each strided operation. A capture cannot, and finds them in this cache.
        let _cache = self.gpu.cuda.enable_cuda_graph_htod_cache();
        let inputs = copies(inputs)?;
        let outputs = copies(&work(&inputs)?)?;
        let results = copies(&outputs)?;
        match Captured::new(&self.gpu, work, inputs, outputs) {
            Ok(captured) => self.captured = Some(captured),
            Err(error) => self.refuse(&error),
        }
        Ok(results)
    }

    fn refuse(&mut self, cause: &Error) {
        *lock(&self.gpu.graphs) = Trust::Refused;
        self.gpu.give_way("the CUDA graph", cause);
        self.release();
    }

    /// A graph's memory is apart from the pool's, and stays reserved until it is trimmed.
    fn release(&mut self) {
        if let Some(captured) = self.captured.take() {
            let context = self.gpu.stream.context();
            context.record_err(self.gpu.stream.synchronize());
            drop(captured);
            // SAFETY: it frees only what no graph is using.
            let _ = unsafe { sys::cuDeviceGraphMemTrim(context.cu_device()) };
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.release();
    }
}

impl Captured {
    fn new(gpu: &Gpu, work: &Work, inputs: Vec<Tensor>, outputs: Vec<Tensor>) -> Result<Self> {
        gpu.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).w()?;
        // All that is allocated within the capture is freed within it, or the graph could run only once.
        let queued = work(&inputs).and_then(|results| overwrite(&outputs, &results));
        // cudarc keeps the error of a failed free for the next call, which would then leave the stream capturing.
        let freed = gpu.stream.context().check_err().w();
        let ended = gpu.stream.end_capture(CUgraphInstantiate_flags_enum(0)).w();
        let Some(graph) = queued.and(freed).and(ended)? else { bail!("nothing was captured") };
        Ok(Self { graph, inputs, outputs, evictions: gpu.evictions.load(Ordering::Relaxed) })
    }

    fn serves(&self, gpu: &Gpu, inputs: &[Tensor]) -> bool {
        let kind = |x: &Tensor| (x.shape().clone(), x.dtype());
        inputs.iter().map(kind).eq(self.inputs.iter().map(kind))
            && self.evictions == gpu.evictions.load(Ordering::Relaxed)
    }

    /// The first launch on a GPU is compared with the plain launches.
    fn launch(&self, gpu: &Gpu, work: &Work, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        overwrite(&self.inputs, inputs)?;
        self.graph.launch().w()?;
        let results = copies(&self.outputs)?;
        if *lock(&gpu.graphs) == Trust::Unchecked {
            for (got, want) in results.iter().zip(work(inputs)?) {
                let error = relative_error(got, &want)?;
                if error.is_nan() || error > TOLERANCE {
                    bail!("it is off by {error:.1e}");
                }
            }
            *lock(&gpu.graphs) = Trust::Checked;
        }
        Ok(results)
    }
}

fn copies(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    tensors.iter().map(Tensor::force_contiguous).collect()
}

fn overwrite(targets: &[Tensor], values: &[Tensor]) -> Result<()> {
    targets.iter().zip(values).try_for_each(|(target, value)| target.slice_set(&value.contiguous()?, 0, 0))
}
