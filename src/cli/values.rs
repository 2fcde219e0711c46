//! Prints a tensor's values, as nested brackets or as JSON.

use std::io::{self, Write};

use serde_json::Value;

use super::output::Output;
use crate::base::error::Result;
use crate::base::text;
use crate::formats::json;
use crate::tensor::scan::TensorReader;
use crate::tensor::{Scalar, Tensor, TensorType};

/// A tensor with more values is abbreviated.
const ABBREVIATION_THRESHOLD: usize = 1000;
/// The number of indices that an abbreviated axis shows at each end.
const EDGE_ITEM_COUNT: usize = 3;
/// Limits the output for a tensor that has many short axes.
const MAX_ABBREVIATED_VALUES: usize = 2 * ABBREVIATION_THRESHOLD;

#[derive(Clone, Copy, PartialEq)]
pub enum Abbreviation {
    Never,
    IfLarge,
}

impl Abbreviation {
    pub fn applies_to(self, tensor: &Tensor) -> bool {
        self == Self::IfLarge && tensor.len() > ABBREVIATION_THRESHOLD
    }
}

struct ValueWriter<'a> {
    tensor: &'a Tensor,
    reader: TensorReader<'a>,
    is_abbreviated: bool,
    column_width: usize,
    remaining_value_count: usize,
}

impl ValueWriter<'_> {
    /// Writes the subtensor that spans `axis` and the later axes. `outer_index` is its flat index
    /// over the earlier axes.
    fn write_axis(&mut self, axis: usize, outer_index: usize, sink: &mut dyn Write) -> Result<()> {
        let Some(&axis_length) = self.tensor.shape.get(axis) else {
            return self.write_value(outer_index, sink);
        };
        let separator = self.format_separator(axis);
        let skipped = if self.is_abbreviated && axis_length > 2 * EDGE_ITEM_COUNT {
            EDGE_ITEM_COUNT..axis_length - EDGE_ITEM_COUNT
        } else {
            axis_length..axis_length
        };
        sink.write_all(b"[")?;
        for index in (0..skipped.start).chain(skipped.end..axis_length) {
            if index > 0 {
                sink.write_all(separator.as_bytes())?;
            }
            if self.remaining_value_count == 0 {
                write!(sink, "…")?;
                break;
            }
            if index == skipped.end {
                write!(sink, "…{separator}")?;
            }
            self.write_axis(axis + 1, outer_index * axis_length + index, sink)?;
        }
        Ok(sink.write_all(b"]")?)
    }

    fn write_value(&mut self, flat_index: usize, sink: &mut dyn Write) -> Result<()> {
        let dtype = self.tensor.dtype;
        // The values of an abbreviated tensor are too far apart for a buffered read.
        let scalar = if self.is_abbreviated {
            self.tensor.read_scalar(flat_index)?
        } else {
            Scalar::decode(dtype, self.reader.read_bytes(flat_index, 1)?)
        };
        let value = scalar.format_shortest(dtype);
        self.column_width = self.column_width.max(value.len());
        self.remaining_value_count = self.remaining_value_count.saturating_sub(1);
        Ok(write!(sink, "{value:>width$}", width = self.column_width)?)
    }

    fn format_separator(&self, axis: usize) -> String {
        let inner_axis_count = self.tensor.shape.rank() - axis - 1;
        if inner_axis_count == 0 {
            return " ".into();
        }
        "\n".repeat(inner_axis_count.min(2)) + &" ".repeat(axis + 1)
    }
}

/// Uses NumPy's layout, and for each value the fewest digits that identify it.
pub fn print_values(
    tensor: &Tensor,
    abbreviation: Abbreviation,
    output: &mut Output,
) -> Result<()> {
    if tensor.len() == 0 {
        return output.print_line("[]");
    }
    let mut writer = ValueWriter {
        tensor,
        reader: TensorReader::new(tensor),
        is_abbreviated: abbreviation.applies_to(tensor),
        column_width: 0,
        remaining_value_count: MAX_ABBREVIATED_VALUES,
    };
    // The first pass only measures the column width.
    writer.write_axis(0, 0, &mut io::sink())?;
    writer.remaining_value_count = match abbreviation {
        Abbreviation::Never => usize::MAX,
        Abbreviation::IfLarge => MAX_ABBREVIATED_VALUES,
    };
    writer.write_axis(0, 0, output)?;
    output.print_line("")
}

/// A JSON object whose values are streamed. A field that is `None` is printed as null.
pub struct TensorDocument<'a> {
    pub name: &'a str,
    pub ty: Option<&'a TensorType>,
    /// Printed between the shape and the values.
    pub extra_fields: &'a [(&'static str, Value)],
    pub values: Option<&'a Tensor>,
}

pub fn print_tensor_json(document: &TensorDocument, output: &mut Output) -> Result<()> {
    // An unreadable tensor fails before any of the document is printed.
    if let Some(tensor) = document.values
        && tensor.len() > 0
    {
        tensor.read_scalar(0)?;
    }
    write!(
        output,
        r#"{{"name":{},"dtype":{},"shape":{}"#,
        text::to_json(document.name),
        text::to_json(&document.ty.map(|ty| ty.dtype)),
        text::to_json(&document.ty.map(|ty| &ty.shape))
    )?;
    for (key, value) in document.extra_fields {
        write!(output, r#","{key}":{}"#, text::to_json(value))?;
    }
    output.print_text(r#","values":"#)?;
    match document.values {
        Some(tensor) => json::write_tensor(tensor, output)?,
        None => output.print_text("null")?,
    }
    output.print_line("}")
}
