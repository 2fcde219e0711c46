//! Init, which creates a tensor of zeros.

use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::kernel::Kernel;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, Dtype};

pub const DEFINITIONS: &[OpDefinition] =
    &[OpDefinition::new("Init", OpCategory::Generator, prepare_init).in_domain(Domain::Graphcore)];

/// `code` is of PopART's `DataType`. Before SDK 3.1 each was 2 less. A file does not name its SDK,
/// so a code that both numberings use has the newer meaning.
fn decode_data_type(code: i64) -> Result<Dtype> {
    Ok(match code {
        4 | 6 => Dtype::S32,
        5 | 7 => Dtype::S64,
        8 => Dtype::U32,
        10 => Dtype::Bool,
        9 | 11 => Dtype::F32,
        12 => Dtype::F16,
        _ => return Err(unsupported!("PopART's data_type {code} is not supported")),
    })
}

/// With `init_type` 0 the values are undefined, so zeros serve for that too.
fn prepare_init(context: &OpContext) -> Result<Kernel> {
    let init_type = require_attribute(context.get_int("init_type")?, "init_type")?;
    ensure!(
        matches!(init_type, 0 | 1),
        "init_type is {init_type}, and must be 0 or 1"
    );
    let code = require_attribute(context.get_int("data_type")?, "data_type")?;
    let mut dims = Vec::new();
    for &dim in require_attribute(context.get_ints("shape")?, "shape")? {
        let length = usize::try_from(dim);
        dims.push(length.map_err(|_| invalid!("shape has the negative dimension {dim}"))?);
    }
    let output_type = create_tensor_type(decode_data_type(code)?, &dims)?;
    Ok(Kernel::new(output_type, |args| {
        Ok(Array::from_constant(args.get_output_type(), 0.0))
    }))
}
