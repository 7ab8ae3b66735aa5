//! The random operators. libtorch's own draw from a generator that all threads share, so their results would depend on
//! the order in which concurrent passes run.

use stemloop_graph::{Argument, ValueId};
use stemloop_model::Error;
use stemloop_model::dropout::{DropoutRate, generate_mask};
use stemloop_model::random::RngKey;
use tch::{Device, Kind, Tensor};

use super::dispatch::{BoundOperator, fill_bernoulli};
use super::values::{Arguments, Value, Values, reject_argument};

/// Implements `dropout`, `feature_dropout` and their in-place forms. Without a `seed`, it returns the input.
pub fn apply_dropout(arguments: Arguments, seed: Option<u64>) -> Result<Tensor, Error> {
    let operator = &arguments.node.operator;
    let is_in_place = operator.ends_with("_.default");
    let mut input = arguments.get_tensor(if is_in_place { "self" } else { "input" })?.shallow_clone();
    let probability = arguments.get_optional_float("p")?.ok_or_else(|| reject_argument("p"))?;
    // `train` is false for a module that was exported in evaluation mode.
    let (Some(seed), true) = (seed, probability > 0.0 && arguments.get_flag("train")?) else { return Ok(input) };
    let mask = if operator.starts_with("aten.feature_") {
        let mut shape = input.size();
        shape.iter_mut().skip(2).for_each(|size| *size = 1);
        Tensor::empty(shape, (input.kind(), input.device()))
    } else {
        input.empty_like()
    };
    let mask = fill_mask(mask, probability, seed)?;
    if is_in_place {
        input *= mask;
        return Ok(input);
    }
    Ok(input * mask)
}

/// `scaled_dot_product_attention` with a positive `dropout_p`, composed as libtorch does on a CPU.
pub struct AttentionWithDropout {
    /// The softmax of the value 0, which is zero in a row that is completely masked.
    safe_softmax: BoundOperator,
}

impl AttentionWithDropout {
    pub fn bind(device: Device) -> Result<Self, Error> {
        let arguments = [("self".into(), Argument::Value(ValueId(0))), ("dim".into(), Argument::Int(-1))];
        Ok(Self { safe_softmax: BoundOperator::bind("aten._safe_softmax.default", &arguments, device)? })
    }

    pub fn apply_attention(&self, arguments: Arguments, seed: u64) -> Result<Tensor, Error> {
        let query = arguments.get_tensor("query")?;
        let query_shape = query.size();
        let expand_heads = |name: &str| {
            let tensor = arguments.get_tensor(name)?;
            match (arguments.get_flag("enable_gqa")?, &query_shape[..], &tensor.size()[..]) {
                (false, [.., _, _], [.., _, _]) => Ok(tensor.shallow_clone()),
                (true, [.., head_count, _, _], [.., group_count @ 1..=i64::MAX, _, _]) => {
                    Ok(tensor.repeat_interleave_self_int(head_count / group_count, -3, None))
                }
                _ => Err(reject_argument(name)),
            }
        };
        let key = expand_heads("key")?;
        let value = expand_heads("value")?;
        let head_size = query_shape[query_shape.len() - 1] as f64;
        let scale = arguments.get_optional_float("scale")?.unwrap_or(head_size.sqrt().recip());

        let mut scores = (query * scale).matmul(&key.transpose(-2, -1));
        if arguments.get_flag("is_causal")? {
            let shape = scores.size();
            let is_future = Tensor::ones(&shape[shape.len() - 2..], (Kind::Bool, scores.device())).triu(1);
            scores = scores.masked_fill(&is_future, f64::NEG_INFINITY);
        }
        scores = match arguments.get_optional_tensor("attn_mask")? {
            Some(mask) if mask.kind() == Kind::Bool => scores.masked_fill(&mask.logical_not(), f64::NEG_INFINITY),
            Some(mask) => scores + mask,
            None => scores,
        };
        let scores = Values(vec![Some(Value::Tensor(scores.to_kind(Kind::Float)))]);
        let weights = self.safe_softmax.call(&{ scores }, 1)?.remove(0);
        let probability = arguments.get_optional_float("dropout_p")?.unwrap_or(0.0);
        let mask = fill_mask(weights.empty_like(), probability, seed)?;
        Ok((weights * mask).to_kind(value.kind()).matmul(&value))
    }
}

/// Returns a tensor like `mask`, which must be dense. Each element is zero with `probability`, and otherwise the factor
/// that preserves the mean.
fn fill_mask(mut mask: Tensor, probability: f64, seed: u64) -> Result<Tensor, Error> {
    // On a CPU, libtorch's generator takes a tenth of a pass.
    if mask.device() == Device::Cpu && (0.0..1.0).contains(&probability) {
        let values = generate_mask(RngKey::new(seed), DropoutRate(probability), mask.numel());
        return Ok(Tensor::from_slice(&values).as_strided(mask.size(), mask.stride(), None).to_kind(mask.kind()));
    }
    fill_bernoulli(&mut mask, 1.0 - probability, seed)?;
    if probability < 1.0 {
        mask *= 1.0 / (1.0 - probability);
    }
    Ok(mask)
}
