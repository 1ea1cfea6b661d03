//! The one shape of network in use: a linear model plus two hidden layers, giving one number for each row.

use crate::{Error, Result};
use candle_core::{Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use rand::Rng;

/// The width of each hidden layer. Stored weights depend on it.
const HIDDEN: usize = 32;
/// Keeps a signal at about its size through a layer whose ReLU drops half of it.
const HIDDEN_GAIN: f32 = 2.0;
/// Biases start small beside the weights.
const BIAS_GAIN: f32 = 0.1;
/// With a linear model that starts at zero, this makes a new network's output nearly zero.
const OUTPUT_GAIN: f32 = 0.02;
/// How many tensors a network has.
const PARAMETERS: usize = 6;

/// The size of a tensor, and how it starts.
struct ParameterSpec {
    rows: usize,
    columns: usize,
    /// Random weights lie within this of zero, over the square root of `rows`.
    gain: f32,
}

impl ParameterSpec {
    fn size(&self) -> usize {
        self.rows * self.columns
    }
}

#[derive(Clone)]
pub(crate) struct Network<const INPUTS: usize> {
    first_layer: Tensor,
    first_bias: Tensor,
    second_layer: Tensor,
    second_bias: Tensor,
    output_layer: Tensor,
    linear_model: Tensor,
}

impl<const INPUTS: usize> Network<INPUTS> {
    /// In the order of the fields, which is also that of stored weights.
    const SPECS: [ParameterSpec; PARAMETERS] = [
        ParameterSpec { rows: INPUTS, columns: HIDDEN, gain: HIDDEN_GAIN },
        ParameterSpec { rows: 1, columns: HIDDEN, gain: BIAS_GAIN },
        ParameterSpec { rows: HIDDEN, columns: HIDDEN, gain: HIDDEN_GAIN },
        ParameterSpec { rows: 1, columns: HIDDEN, gain: BIAS_GAIN },
        ParameterSpec { rows: HIDDEN, columns: 1, gain: OUTPUT_GAIN },
        ParameterSpec { rows: INPUTS, columns: 1, gain: 0.0 },
    ];

    /// Its output starts near zero.
    pub fn random(rng: &mut impl Rng) -> Result<Self> {
        let mut weights = Vec::new();
        for spec in Self::SPECS {
            for _ in 0..spec.size() {
                let uniform: f32 = rng.gen_range(-1.0..1.0);
                weights.push(uniform * spec.gain / (spec.rows as f32).sqrt());
            }
        }
        Self::from_weights(&weights)
    }

    pub fn from_weights(weights: &[f32]) -> Result<Self> {
        let size: usize = Self::SPECS.iter().map(ParameterSpec::size).sum();
        if weights.len() != size || !weights.iter().all(|weight| weight.is_finite()) {
            return Err(misfit());
        }
        let mut parameters = Vec::new();
        let mut start = 0;
        for spec in Self::SPECS {
            let end = start + spec.size();
            parameters.push(Tensor::from_slice(&weights[start..end], (spec.rows, spec.columns), &Device::Cpu)?);
            start = end;
        }
        Self::from_parameters(parameters)
    }

    pub fn weights(&self) -> Result<Vec<f32>> {
        let mut weights = Vec::new();
        for parameter in self.parameters() {
            weights.extend(parameter.flatten_all()?.to_vec1::<f32>()?);
        }
        Ok(weights)
    }

    /// One output for each row, as a tensor that gradients can flow through.
    pub fn forward(&self, rows: &[[f32; INPUTS]]) -> Result<Tensor> {
        let input = Tensor::from_slice(rows.as_flattened(), (rows.len(), INPUTS), &Device::Cpu)?;
        let first = input.matmul(&self.first_layer)?.broadcast_add(&self.first_bias)?.relu()?;
        let second = first.matmul(&self.second_layer)?.broadcast_add(&self.second_bias)?.relu()?;
        let deep = second.matmul(&self.output_layer)?;
        let linear = input.matmul(&self.linear_model)?;
        Ok((deep + linear)?.squeeze(1)?)
    }

    /// One output for each row.
    pub fn run(&self, rows: &[[f32; INPUTS]]) -> Result<Vec<f32>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.forward(rows)?.to_vec1()?)
    }

    fn from_parameters(parameters: Vec<Tensor>) -> Result<Self> {
        let parameters: [Tensor; PARAMETERS] = parameters.try_into().map_err(|_| misfit())?;
        let [first_layer, first_bias, second_layer, second_bias, output_layer, linear_model] = parameters;
        Ok(Self { first_layer, first_bias, second_layer, second_bias, output_layer, linear_model })
    }

    fn parameters(&self) -> [&Tensor; PARAMETERS] {
        let Self { first_layer, first_bias, second_layer, second_bias, output_layer, linear_model } = self;
        [first_layer, first_bias, second_layer, second_bias, output_layer, linear_model]
    }
}

fn misfit() -> Error {
    Error::Refused("the policy's weights do not fit its network: run `train` again".into())
}

/// A network in training.
pub(crate) struct Learner<const INPUTS: usize> {
    pub network: Network<INPUTS>,
    optimiser: AdamW,
}

impl<const INPUTS: usize> Learner<INPUTS> {
    pub fn new(start: &Network<INPUTS>) -> Result<Self> {
        let mut variables = Vec::new();
        for parameter in start.parameters() {
            variables.push(Var::from_tensor(parameter)?);
        }
        // These share their storage with the variables, so the network follows the optimiser's steps.
        let parameters = variables.iter().map(|variable| variable.as_tensor().clone()).collect();
        let network = Network::from_parameters(parameters)?;
        let optimiser = AdamW::new(variables, ParamsAdamW::default())?;
        Ok(Self { network, optimiser })
    }

    /// One step of gradient descent.
    pub fn descend(&mut self, loss: &Tensor, learning_rate: f64) -> Result<()> {
        self.optimiser.set_learning_rate(learning_rate);
        Ok(self.optimiser.backward_step(loss)?)
    }

    /// A copy that later steps leave alone.
    pub fn snapshot(&self) -> Result<Network<INPUTS>> {
        Network::from_weights(&self.network.weights()?)
    }
}

/// The share of a learning rate that is left at this step. It falls evenly from 1 to 0.
pub(crate) fn annealing(step: usize, steps: usize) -> f64 {
    1.0 - step as f64 / steps as f64
}
