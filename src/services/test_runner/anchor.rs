//! Combines the batches of a returned tensor into one array.

use super::batch_layout::BatchLayout;
use crate::base::error::{Result, ensure};
use crate::engine::compute;
use crate::ops::F16Overflow;
use crate::tensor::{Array, Shape, TensorType};

/// Which batches of a tensor are returned. The replicas are the last added axis, and an added
/// axis of size 1 is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Anchor {
    /// Every batch, under a leading axis for the batches per step, and one for the accumulation
    /// factor.
    All,
    /// The last batch.
    Final,
    /// The last of every N steps. N must divide the batches per step.
    EveryN(usize),
    /// The sum over all batches.
    Sum,
}

/// `elements` are ordered by batch and then by replica.
pub fn combine_batches(
    anchor: Anchor,
    elements: &[Array],
    layout: BatchLayout,
    f16_overflow: F16Overflow,
) -> Result<Array> {
    ensure!(!elements.is_empty(), "the tensor was not computed");
    let replica_count = layout.replica_count;
    let single_batch_layout = BatchLayout {
        batches_per_step: 1,
        accumulation_factor: 1,
        replica_count,
    };
    match anchor {
        Anchor::All => stack_elements(elements, layout),
        Anchor::Final => {
            let last_batch = &elements[elements.len() - replica_count..];
            stack_elements(last_batch, single_batch_layout)
        }
        Anchor::EveryN(interval) => stack_every_nth_step(elements, layout, interval),
        Anchor::Sum => {
            let mut totals = elements[..replica_count].to_vec();
            for batch in elements.chunks(replica_count).skip(1) {
                for (total, element) in totals.iter_mut().zip(batch) {
                    *total = compute::add_arrays(total, element, f16_overflow)?.array;
                }
            }
            stack_elements(&totals, single_batch_layout)
        }
    }
}

/// Stacks the batches of the last of every `interval` steps.
fn stack_every_nth_step(elements: &[Array], layout: BatchLayout, interval: usize) -> Result<Array> {
    let step_count = layout.batches_per_step;
    ensure!(
        interval > 0 && step_count.is_multiple_of(interval),
        "EveryN({interval}) does not divide the {step_count} batches per step"
    );
    let steps = elements.chunks(elements.len() / step_count);
    let selected_steps = steps.skip(interval - 1).step_by(interval);
    let selected_elements: Vec<Array> = selected_steps.flatten().cloned().collect();
    let stacked_layout = BatchLayout {
        batches_per_step: step_count / interval,
        ..layout
    };
    stack_elements(&selected_elements, stacked_layout)
}

fn stack_elements(elements: &[Array], layout: BatchLayout) -> Result<Array> {
    let element_type = elements[0].ty();
    ensure!(
        elements.iter().all(|element| element.ty() == element_type),
        "its shape changes from batch to batch"
    );
    let mut dims = layout.get_leading_dims();
    dims.extend_from_slice(&element_type.shape);
    let stacked_type = TensorType::new(element_type.dtype, Shape::new(&dims)?);
    Ok(Array::from_concatenation(elements, stacked_type))
}
