//! Work that is done again and again on inputs of one shape, such as a sampler's step.

use candle_core::{Result, Tensor};

use crate::Backend;

pub(crate) type Work<'a> = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'a;

/// On a GPU the work becomes a CUDA graph, which is checked against the plain launches when it is first used.
pub struct Replay<'a> {
    // It goes first, while what the work owns is still there.
    #[cfg(feature = "cuda")]
    graph: Option<crate::cuda::Graph>,
    work: Box<Work<'a>>,
}

impl Backend {
    /// `work` may not be called for each run, so whatever varies must be among its inputs. It must not read a tensor
    /// back or upload one, and no other thread may use the device while it runs. `multiplications` is about how many
    /// it makes, since only short work gains from a graph.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn replay<'a>(&self, multiplications: f64, work: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'a) -> Replay<'a> {
        Replay {
            #[cfg(feature = "cuda")]
            graph: self.gpu().and_then(|gpu| crate::cuda::Graph::if_it_pays(gpu, multiplications)),
            work: Box::new(work),
        }
    }
}

impl Replay<'_> {
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        #[cfg(feature = "cuda")]
        if let Some(graph) = &mut self.graph {
            return graph.run(&*self.work, inputs);
        }
        (self.work)(inputs)
    }
}
