//! Compares two tensors or feeds.

use super::options::Differ;
use super::outcome::{ItemKind, Outcome, Status};
use crate::base::error::Result;
use crate::formats::NamedTensor;
use crate::tensor::analysis::compare::compare_tensors;
use crate::tensor::{Dtype, Tensor};

/// One side of a tensor comparison.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub data: &'a NamedTensor,
    /// Whether the dtype was inferred from the values, as for JSON.
    pub is_untyped: bool,
}

/// The facts that explain why the outfeeds of two equal runs may have different lengths.
#[derive(Clone, Copy)]
pub struct LengthTolerance {
    /// The number of iterations since the previous checkpoint of the actual run.
    pub actual_interval: u64,
    pub expected_interval: u64,
    /// The replica count, if one run appears to have spliced the replicas' elements.
    pub replica_count: Option<usize>,
}

/// The way in which two feeds are compared.
enum Alignment {
    Whole,
    Suffix { length: usize, reason: &'static str },
    Spliced { note: String },
}

impl LengthTolerance {
    fn align_feeds(self, actual: &NamedTensor, expected: &NamedTensor) -> Alignment {
        let (Some(actual_length), Some(expected_length)) =
            (actual.count_feed_elements(), expected.count_feed_elements())
        else {
            return Alignment::Whole;
        };
        if actual_length == expected_length
            || actual.get_element_type().shape != expected.get_element_type().shape
        {
            return Alignment::Whole;
        }
        let min_length = actual_length.min(expected_length);
        let max_length = actual_length.max(expected_length);
        let longer_feed_interval = if actual_length > expected_length {
            self.actual_interval as usize
        } else {
            self.expected_interval as usize
        };
        let ratio = max_length / min_length.max(1);
        if let Some(replica_count) = self.replica_count
            && [
                replica_count,
                replica_count.saturating_mul(longer_feed_interval),
            ]
            .contains(&ratio)
        {
            let note = format!(
                "{actual_length} and {expected_length} elements: \
                 the SDK's runner splices the replicas' elements into one"
            );
            return Alignment::Spliced { note };
        }
        let has_same_rate = actual_length as u128 * u128::from(self.expected_interval)
            == expected_length as u128 * u128::from(self.actual_interval);
        let reason = if has_same_rate {
            "the runs have different checkpoint frequencies"
        } else if min_length.checked_mul(longer_feed_interval) == Some(max_length) {
            "the SDK's runner drops those of iterations that it does not save"
        } else {
            return Alignment::Whole;
        };
        Alignment::Suffix {
            length: min_length,
            reason,
        }
    }
}

impl Differ<'_> {
    pub fn compare_tensors(
        &self,
        name: &str,
        actual: Operand,
        expected: Operand,
        length_tolerance: Option<LengthTolerance>,
    ) -> Result<Outcome> {
        for data in [actual.data, expected.data] {
            if let Err(error) = data.verify_checksum(self.progress) {
                self.progress.check_cancelled()?;
                return Ok(create_outcome(
                    name,
                    Status::NotComparable,
                    error.to_string(),
                ));
            }
        }
        let mut actual_values = actual.data.tensor.clone();
        let mut expected_values = expected.data.tensor.clone();
        let mut note = String::new();
        match length_tolerance.map(|tolerance| tolerance.align_feeds(actual.data, expected.data)) {
            None | Some(Alignment::Whole) => {}
            Some(Alignment::Spliced { note }) => {
                return Ok(create_outcome(name, Status::NotComparable, note));
            }
            Some(Alignment::Suffix { length, reason }) => {
                actual_values = take_last_elements(&actual_values, length)?;
                expected_values = take_last_elements(&expected_values, length)?;
                note = format!("the last {length} elements: {reason}");
            }
        }
        if actual_values.shape != expected_values.shape {
            let note = format!(
                "{} and {}",
                actual.data.format_type(),
                expected.data.format_type()
            );
            return Ok(create_outcome(name, Status::ShapeMismatch, note));
        }
        if actual.data.encrypted.is_some() || expected.data.encrypted.is_some() {
            return compare_encrypted_bytes(name, actual.data, expected.data);
        }
        let actual_dtype = actual_values.dtype;
        let expected_dtype = expected_values.dtype;
        if requires_rounding(actual, expected) {
            actual_values = actual_values.convert_to(expected_dtype, false);
        } else if requires_rounding(expected, actual) {
            expected_values = expected_values.convert_to(actual_dtype, false);
        } else if actual_dtype != expected_dtype && !actual.is_untyped && !expected.is_untyped {
            note = format!("{actual_dtype} and {expected_dtype}, compared by value");
        }
        let mut outcome = self.compare_values(name, &actual_values, &expected_values)?;
        outcome.note = note;
        Ok(outcome)
    }

    fn compare_values(&self, name: &str, actual: &Tensor, expected: &Tensor) -> Result<Outcome> {
        let comparison = compare_tensors(actual, expected, self.options.tolerance, self.progress)?;
        let status = if comparison.mismatch_count > 0 {
            Status::Different
        } else if comparison.unequal_count > 0 {
            Status::Close
        } else {
            Status::Equal
        };
        Ok(Outcome {
            comparison,
            ..create_outcome(name, status, "")
        })
    }
}

fn create_outcome(name: &str, status: Status, note: impl Into<String>) -> Outcome {
    Outcome::new(ItemKind::Tensor, name, status, note)
}

/// An untyped 0.1 means the other side's F32 0.1, and so is rounded to F32 before the comparison.
fn requires_rounding(operand: Operand, other: Operand) -> bool {
    operand.is_untyped
        && !other.is_untyped
        && operand.data.tensor.dtype == Dtype::F64
        && other.data.tensor.dtype == Dtype::F32
}

fn take_last_elements(feed: &Tensor, element_count: usize) -> Result<Tensor> {
    let element_shape = feed.shape.without_first_axis();
    let offset = (feed.shape[0] - element_count) * element_shape.len();
    Ok(feed.view_range(offset, element_shape.prepend_axis(element_count)?))
}

fn compare_encrypted_bytes(
    name: &str,
    actual: &NamedTensor,
    expected: &NamedTensor,
) -> Result<Outcome> {
    if let (Some(actual), Some(expected)) = (&actual.encrypted, &expected.encrypted)
        && actual
            .bytes
            .to_byte_tensor()
            .has_same_bytes(&expected.bytes.to_byte_tensor())?
    {
        let note = "encrypted; the stored bytes are the same";
        return Ok(create_outcome(name, Status::Equal, note));
    }
    let note = "encrypted; the stored bytes differ";
    Ok(create_outcome(name, Status::Different, note))
}
