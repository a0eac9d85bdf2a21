//! Real-ESRGAN's small network: a row of convolutions whose result is added to the input's nearest neighbours.

use animaflow_ops::Conv;
use candle_core::{Result, Tensor};

use super::parts::{Builder, COLOURS, Network, shuffle};

pub struct Compact {
    scale: usize,
    body: Vec<Conv>,
    last: Conv,
}

impl Compact {
    pub fn new(builder: &mut Builder) -> anyhow::Result<Self> {
        let (layers, mut inputs, mut body) = (builder.tensors.count("body") / 2, COLOURS, Vec::new());
        for index in (0..layers).map(|layer| 2 * layer) {
            let name = format!("body.{index}");
            let outputs = builder.tensors.side(&name, 0)?;
            let slopes = builder.tensors.take(&format!("body.{}.weight", index + 1), &[outputs])?.to_vec1()?;
            body.push(builder.conv(&name, inputs, outputs)?.with_slopes(builder.backend, slopes)?);
            inputs = outputs;
        }
        let name = format!("body.{}", 2 * layers);
        let scale = builder.shuffle_factor(&name, 0)?;
        Ok(Self { scale, body, last: builder.conv(&name, inputs, COLOURS * scale * scale)? })
    }
}

impl Network for Compact {
    fn scale(&self) -> usize {
        self.scale
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (height, width, _) = x.dims3()?;
        let nearest = x.unsqueeze(3)?.expand((height, width, COLOURS, self.scale * self.scale))?.flatten_from(2)?;
        let features = self.body.iter().try_fold(x.clone(), |x, conv| conv.forward(&x, None))?;
        shuffle(&self.last.forward(&features, Some(&nearest))?, self.scale)
    }
}
