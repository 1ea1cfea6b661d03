//! The one shape of network in use: a linear model plus two hidden layers, giving one number for each row.

use crate::{Error, Result};
use candle_core::{Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use rand::Rng;

const HIDDEN: usize = 32;

#[derive(Clone)]
pub(crate) struct Network<const INPUTS: usize> {
    /// In the order of `SHAPES`.
    parameters: Vec<Tensor>,
}

impl<const INPUTS: usize> Network<INPUTS> {
    /// Two layers with their biases, the output layer and the linear model.
    const SHAPES: [(usize, usize); 6] =
        [(INPUTS, HIDDEN), (1, HIDDEN), (HIDDEN, HIDDEN), (1, HIDDEN), (HIDDEN, 1), (INPUTS, 1)];

    /// Its output starts near zero.
    pub fn random(rng: &mut impl Rng) -> Result<Self> {
        let mut weights = Vec::new();
        for ((rows, columns), gain) in Self::SHAPES.into_iter().zip([2.0, 0.1, 2.0, 0.1, 0.02, 0.0]) {
            weights.extend((0..rows * columns).map(|_| rng.gen_range(-1.0..1.0) * gain / (rows as f32).sqrt()));
        }
        Self::from_weights(&weights)
    }

    pub fn from_weights(mut weights: &[f32]) -> Result<Self> {
        let size: usize = Self::SHAPES.iter().map(|(rows, columns)| rows * columns).sum();
        if weights.len() != size || !weights.iter().all(|weight| weight.is_finite()) {
            return Err(Error::Refused("the policy's weights do not fit its network: run `train` again".into()));
        }
        let parameters = Self::SHAPES.iter().map(|shape| {
            Tensor::from_slice(weights.split_off(..shape.0 * shape.1).unwrap_or_default(), *shape, &Device::Cpu)
        });
        Ok(Self { parameters: parameters.collect::<candle_core::Result<_>>()? })
    }

    pub fn weights(&self) -> Result<Vec<f32>> {
        let flat = self.parameters.iter().map(|parameter| parameter.flatten_all()?.to_vec1());
        Ok(flat.collect::<candle_core::Result<Vec<_>>>()?.concat())
    }

    pub fn forward(&self, rows: &[[f32; INPUTS]]) -> Result<Tensor> {
        let input = Tensor::from_slice(rows.as_flattened(), (rows.len(), INPUTS), &Device::Cpu)?;
        let layer = |input: &Tensor, at: usize| {
            input.matmul(&self.parameters[at])?.broadcast_add(&self.parameters[at + 1])?.relu()
        };
        let deep = layer(&layer(&input, 0)?, 2)?.matmul(&self.parameters[4])?;
        Ok((deep + input.matmul(&self.parameters[5])?)?.squeeze(1)?)
    }

    pub fn run(&self, rows: &[[f32; INPUTS]]) -> Result<Vec<f32>> {
        if rows.is_empty() { Ok(Vec::new()) } else { Ok(self.forward(rows)?.to_vec1()?) }
    }
}

/// A network in training.
pub(crate) struct Learner<const INPUTS: usize> {
    pub network: Network<INPUTS>,
    optimiser: AdamW,
}

impl<const INPUTS: usize> Learner<INPUTS> {
    pub fn new(start: &Network<INPUTS>) -> Result<Self> {
        let variables = start.parameters.iter().map(Var::from_tensor).collect::<candle_core::Result<Vec<_>>>()?;
        let parameters = variables.iter().map(|variable| variable.as_tensor().clone()).collect();
        Ok(Self { network: Network { parameters }, optimiser: AdamW::new(variables, ParamsAdamW::default())? })
    }

    pub fn descend(&mut self, loss: &Tensor, rate: f64) -> Result<()> {
        self.optimiser.set_learning_rate(rate);
        Ok(self.optimiser.backward_step(loss)?)
    }

    /// A copy that later steps leave alone.
    pub fn snapshot(&self) -> Result<Network<INPUTS>> {
        Network::from_weights(&self.network.weights()?)
    }
}
