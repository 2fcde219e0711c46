//! Pack and Unpack, between small unsigned codes and a little-endian stream of bits.

use std::ops::Range;

use crate::base::error::{Result, ensure, invalid};
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::Kernel;
use crate::ops::primitives::lines::{LineLayout, map_lines};
use crate::ops::shapes::{resize_axis, split_at_axis};
use crate::tensor::{Dtype, TensorType};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Pack", OpCategory::Layout, prepare_pack).with_contributor_rule(trace_pack),
    OpDefinition::new("Unpack", OpCategory::Layout, prepare_unpack)
        .with_constant_inputs(&[1])
        .with_contributor_rule(trace_unpack),
];

/// Each group of codes is the digits of one number, which takes `group_bit_count` bits.
#[derive(Clone, Copy)]
struct Encoding {
    radix: i64,
    group_size: usize,
    group_bit_count: usize,
    word_bit_count: usize,
}

impl Encoding {
    fn from_context(context: &OpContext, word_dtype: Dtype) -> Result<Self> {
        ensure!(
            matches!(word_dtype, Dtype::U8 | Dtype::U32),
            "the packed words must be U8 or U32, not {word_dtype}"
        );
        let attributes = (
            context.get_int("bits")?,
            context.get_int("radix")?,
            context.get_int("group_size")?,
        );
        let (radix, group_size) = match attributes {
            (Some(bit_count @ 1..=8), None, None) => (1_i64 << bit_count, 1),
            (None, Some(radix @ 2..=256), Some(group_size @ 1..=63)) => (radix, group_size),
            _ => {
                return Err(invalid!(
                    "the op needs either bits from 1 to 8, or a radix from 2 to 256 and a \
                     group_size from 1 to 63"
                ));
            }
        };
        let Some(value_count) = radix.checked_pow(group_size as u32) else {
            return Err(invalid!(
                "radix {radix} to the power of group_size {group_size} overflows S64"
            ));
        };
        Ok(Self {
            radix,
            group_size: group_size as usize,
            group_bit_count: (value_count - 1).ilog2() as usize + 1,
            word_bit_count: 8 * word_dtype.size(),
        })
    }

    fn from_pack_context(context: &OpContext) -> Result<Self> {
        Self::from_context(context, read_word_dtype(context)?)
    }

    fn from_unpack_context(context: &OpContext) -> Result<Self> {
        Self::from_context(context, context.get_input_type(0)?.dtype)
    }

    fn count_words(self, code_count: usize) -> usize {
        let group_count = code_count.div_ceil(self.group_size);
        let bit_count = group_count.saturating_mul(self.group_bit_count);
        bit_count.div_ceil(self.word_bit_count)
    }

    fn pack_line(self, codes: &[i64], words: &mut [i64]) {
        let mut groups = codes.chunks(self.group_size);
        let mut bits: u128 = 0;
        let mut bit_count = 0;
        for word in words {
            while bit_count < self.word_bit_count {
                let mut number = 0;
                for &code in groups.next().unwrap_or_default().iter().rev() {
                    number = number * self.radix + code;
                }
                bits |= (number as u128) << bit_count;
                bit_count += self.group_bit_count;
            }
            *word = (bits % (1 << self.word_bit_count)) as i64;
            bits >>= self.word_bit_count;
            bit_count -= self.word_bit_count;
        }
    }

    fn unpack_line(self, words: &[i64], codes: &mut [i64]) {
        let mut word_index = 0;
        let mut bits: u128 = 0;
        let mut bit_count = 0;
        for group in codes.chunks_mut(self.group_size) {
            while bit_count < self.group_bit_count {
                bits |= (words[word_index] as u128) << bit_count;
                word_index += 1;
                bit_count += self.word_bit_count;
            }
            let mut number = (bits % (1 << self.group_bit_count)) as i64;
            bits >>= self.group_bit_count;
            bit_count -= self.group_bit_count;
            for code in group {
                *code = number % self.radix;
                number /= self.radix;
            }
        }
    }
}

fn read_word_dtype(context: &OpContext) -> Result<Dtype> {
    Ok(context.get_dtype("output_type")?.unwrap_or(Dtype::U8))
}

fn prepare_pack(context: &OpContext) -> Result<Kernel> {
    let TensorType { dtype, shape } = context.get_input_type(0)?;
    ensure!(*dtype == Dtype::U8, "the codes must be U8, not {dtype}");
    let encoding = Encoding::from_pack_context(context)?;
    let axis = context.get_axis(-1)?;
    let layout = LineLayout::from_axis(shape, axis);
    let word_count = encoding.count_words(layout.line_length);
    let word_type = TensorType::new(read_word_dtype(context)?, shape.clone());
    let output_type = resize_axis(&word_type, axis, word_count)?;
    Ok(Kernel::new(output_type, move |args| {
        let codes = args[0].values::<i64>();
        if let Some(code) = codes.iter().find(|&&code| code >= encoding.radix) {
            return Err(invalid!("the code {code} is not below {}", encoding.radix));
        }
        let pack_line = |line: &[i64], words: &mut [i64]| encoding.pack_line(line, words);
        args.create_output(map_lines(codes, layout, word_count, &pack_line))
    }))
}

fn prepare_unpack(context: &OpContext) -> Result<Kernel> {
    let shape = &context.get_input_type(0)?.shape;
    let encoding = Encoding::from_unpack_context(context)?;
    let axis = context.get_axis(-1)?;
    let layout = LineLayout::from_axis(shape, axis);
    let count = context.get_constant_scalar(1)?;
    let code_count = count as usize;
    ensure!(
        count >= 0.0 && encoding.count_words(code_count) == layout.line_length,
        "{} words do not hold a count of {count} codes",
        layout.line_length
    );
    let code_type = TensorType::new(Dtype::U8, shape.clone());
    let output_type = resize_axis(&code_type, axis, code_count)?;
    Ok(Kernel::new(output_type, move |args| {
        let unpack_line = |words: &[i64], line: &mut [i64]| encoding.unpack_line(words, line);
        let codes = map_lines(args[0].values(), layout, code_count, &unpack_line);
        args.create_output(codes)
    }))
}

/// Returns the dominant input among the positions that `find_positions` gives for the position of
/// the output element on the packed axis.
fn trace_line(
    context: &ElementContext,
    find_positions: impl Fn(usize) -> Range<usize>,
) -> Result<Option<Contributor>> {
    let axis = context.op.get_axis(-1)?;
    let input_length = context.get_input_shape(0)[axis];
    let [_, output_length, inner_count] = split_at_axis(&context.output.ty.shape, axis);
    let row_index = context.element_index / inner_count;
    let mut terms = Vec::new();
    let positions = find_positions(row_index % output_length);
    for position in positions.start..positions.end.min(input_length) {
        let input_row = row_index / output_length * input_length + position;
        let input_index = input_row * inner_count + context.element_index % inner_count;
        terms.push(context.get_element(0, input_index));
    }
    Ok(select_dominant(terms))
}

fn trace_pack(context: &ElementContext) -> Result<Option<Contributor>> {
    let encoding = Encoding::from_pack_context(&context.op)?;
    trace_line(context, |word_index| {
        let first_bit = word_index * encoding.word_bit_count;
        let first_group = first_bit / encoding.group_bit_count;
        let end_group = (first_bit + encoding.word_bit_count).div_ceil(encoding.group_bit_count);
        first_group * encoding.group_size..end_group * encoding.group_size
    })
}

fn trace_unpack(context: &ElementContext) -> Result<Option<Contributor>> {
    let encoding = Encoding::from_unpack_context(&context.op)?;
    trace_line(context, |code_index| {
        let first_bit = code_index / encoding.group_size * encoding.group_bit_count;
        first_bit / encoding.word_bit_count..encoding.count_words(code_index + 1)
    })
}
