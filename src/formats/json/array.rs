//! Parses nested arrays of numbers.
//!
//! General JSON libraries reject the SDK's infinities and build a tree, so none is used here.

use super::dtype_inference::DtypeRequirements;
use crate::base::error::{Context, Result, ensure};
use crate::base::text;
use crate::tensor::{Dtype, Scalar, Shape, Tensor};

const RAGGED_MESSAGE: &str = "the lists are not all of one length and depth";

pub fn parse_tensor(source: &str) -> Result<Tensor> {
    let mut values = Vec::new();
    let mut requirements = DtypeRequirements::default();
    let shape = visit_numbers(source, |value| {
        requirements.add_value(value);
        values.push(value.to_f64());
        Ok(())
    })?;
    let dtype = if values.is_empty() {
        Dtype::F32
    } else {
        requirements.select_dtype()?
    };
    let mut bytes = vec![0; values.len() * dtype.size()];
    let mut elements = bytes.chunks_mut(dtype.size());
    if dtype.is_wide_integer() {
        // F64 may have rounded these integers, so they are parsed again.
        visit_numbers(source, |value| match elements.next() {
            Some(element) => value.encode(dtype, element),
            None => Ok(()),
        })?;
    } else {
        for (value, element) in values.into_iter().zip(elements) {
            Scalar::Float(value).encode(dtype, element)?;
        }
    }
    Ok(Tensor::from_bytes(dtype, shape, bytes))
}

/// Derives a shape from the tokens of an array, and verifies that the array is rectangular.
#[derive(Default)]
struct ShapeTracker {
    /// The length of the lists at each depth, once one of them has ended.
    dimensions: Vec<Option<usize>>,
    /// The number of items so far in each unclosed list, outermost first.
    item_counts: Vec<usize>,
    /// The depth of the first number.
    rank: Option<usize>,
    is_after_item: bool,
}

impl ShapeTracker {
    fn accepts_comma(&self) -> bool {
        self.is_after_item && !self.item_counts.is_empty()
    }

    fn accepts_list_end(&self) -> bool {
        self.accepts_comma() || self.item_counts.last() == Some(&0)
    }

    fn begin_list(&mut self) -> Result<()> {
        self.item_counts.push(0);
        let depth = self.item_counts.len();
        Shape::check_rank(depth)?;
        if self.dimensions.len() < depth {
            self.dimensions.push(None);
        }
        Ok(())
    }

    fn end_list(&mut self, offset: usize) -> Result<()> {
        let item_count = self.item_counts.pop().unwrap_or(0);
        let depth = self.item_counts.len();
        let dimension = *self.dimensions[depth].get_or_insert(item_count);
        ensure!(dimension == item_count, "offset {offset}: {RAGGED_MESSAGE}");
        self.end_item();
        Ok(())
    }

    #[inline(always)]
    fn add_number(&mut self, offset: usize) -> Result<()> {
        let depth = self.item_counts.len();
        let rank = *self.rank.get_or_insert(depth);
        ensure!(rank == depth, "offset {offset}: {RAGGED_MESSAGE}");
        self.end_item();
        Ok(())
    }

    fn end_item(&mut self) {
        self.is_after_item = true;
        if let Some(item_count) = self.item_counts.last_mut() {
            *item_count += 1;
        }
    }

    fn into_shape(self, end_offset: usize) -> Result<Shape> {
        ensure!(
            self.is_after_item && self.item_counts.is_empty(),
            "offset {end_offset}: the JSON ends early"
        );
        ensure!(
            self.rank.is_none_or(|rank| rank == self.dimensions.len()),
            "{RAGGED_MESSAGE}"
        );
        let dimensions: Vec<usize> = self.dimensions.into_iter().flatten().collect();
        Shape::new(&dimensions)
    }
}

/// Calls `visit` for each number in `source`, and returns the shape of the array.
fn visit_numbers(source: &str, mut visit: impl FnMut(Scalar) -> Result<()>) -> Result<Shape> {
    let mut tracker = ShapeTracker::default();
    let end_offset = source.trim_ascii_end().len();
    let mut remainder = source.trim_ascii();
    while let Some(&first_byte) = remainder.as_bytes().first() {
        let offset = end_offset - remainder.len();
        let mut token_length = 1;
        match first_byte {
            b',' if tracker.accepts_comma() => tracker.is_after_item = false,
            b'[' if !tracker.is_after_item => tracker.begin_list()?,
            b']' if tracker.accepts_list_end() => tracker.end_list(offset)?,
            _ => {
                let delimiter_index = remainder.bytes().position(is_delimiter);
                token_length = delimiter_index.unwrap_or(remainder.len());
                ensure!(
                    token_length > 0 && !tracker.is_after_item,
                    "offset {offset}: the text is not valid JSON"
                );
                tracker.add_number(offset)?;
                parse_number(&remainder[..token_length])
                    .and_then(&mut visit)
                    .with_context(|| format!("offset {offset}"))?;
            }
        }
        remainder = remainder[token_length..].trim_ascii_start();
    }
    tracker.into_shape(source.len())
}

fn is_delimiter(byte: u8) -> bool {
    matches!(byte, b',' | b']' | b'[' | ..=b' ')
}

/// Parses one number. A decimal fraction becomes the nearest F64; any greater change is an error.
fn parse_number(token: &str) -> Result<Scalar> {
    let value = token.parse()?;
    let Scalar::Float(float) = value else {
        return Ok(value);
    };
    // Only an integer too long for `i128`, or a number outside the range of F64, can be changed.
    if float.is_nan() || (float != 0.0 && float.abs() < i128::MAX as f64) {
        return Ok(value);
    }
    ensure!(
        is_literal_preserved(token, float),
        "{} would be rounded to {value} in F64",
        text::fit_to_width(token, 48).trim_end()
    );
    Ok(value)
}

/// Whether `token` neither underflowed, nor overflowed, nor is an integer that `value` rounds.
fn is_literal_preserved(token: &str, value: f64) -> bool {
    let unsigned = token.trim_start_matches(['-', '+']);
    let (significand, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, ""));
    let has_nonzero_digit = significand.contains(|digit| matches!(digit, '1'..='9'));
    if value == 0.0 {
        !has_nonzero_digit
    } else if value.is_infinite() {
        // JSON has no infinity, so writers represent it with one of these exponents.
        !has_nonzero_digit || matches!(exponent.trim_start_matches('+'), "999" | "9999" | "99999")
    } else {
        unsigned.contains(['.', 'e', 'E']) || format!("{:.0}", value.abs()) == unsigned
    }
}
