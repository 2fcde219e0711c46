//! Whether a graph with inferred types can run.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::Graph;
use super::model::{Dim, ValueInfo};
use super::tensor_def::TensorDef;
use crate::base::error::{ErrorKind, Result, ensure, unsupported};
use crate::base::text::{self, quote};

impl Graph {
    /// Fails if an op cannot run or an input has no static type. Every unsupported op is named.
    pub fn check_runnable(&self) -> Result<()> {
        self.check_ops_supported()?;
        if let Some(initializer) = self.unsupported_initializers.first() {
            let name = quote(&initializer.name);
            return Err(unsupported!("tensor {name}: {}", initializer.reason));
        }
        for tensor in self.outputs.iter().map(|&output| &self[output]) {
            if tensor.ty.as_ref().is_some_and(|ty| ty.shape.is_container()) {
                let name = quote(&tensor.name);
                return Err(unsupported!("the output {name} is not a tensor"));
            }
        }
        self.check_input_shapes()?;
        match self.ops.iter().find_map(|op| op.prepare_error.clone()) {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    fn check_ops_supported(&self) -> Result<()> {
        let mut op_names_by_cause: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for op in &self.ops {
            if let Some(error) = &op.prepare_error
                && error.kind() == ErrorKind::Unsupported
            {
                let cause = format!("{}: {}", text::escape(&op.node.op_type), error.message());
                op_names_by_cause
                    .entry(cause)
                    .or_default()
                    .push(quote(&op.node.name));
            }
        }
        if op_names_by_cause.is_empty() {
            return Ok(());
        }
        let mut lines = String::new();
        for (cause, op_names) in op_names_by_cause {
            lines += &format!("\n  {cause} (in {})", text::join_abbreviated(op_names, 3));
        }
        Err(unsupported!(
            "the model has ops that ipuscope does not compute:{lines}"
        ))
    }

    /// Fails, naming the required `--dim` flags, if an input has no static type.
    pub fn check_input_shapes(&self) -> Result<()> {
        let mut flags = BTreeSet::new();
        for &input in &self.inputs {
            if self[input].ty.is_none() {
                for name in list_dynamic_dims(&self[input])? {
                    flags.insert(format!("--dim {}=N", text::escape(&name)));
                }
            }
        }
        ensure!(
            flags.is_empty(),
            "the model's inputs have dynamic dimensions. Give their sizes with {}",
            text::join(&flags, " ")
        );
        Ok(())
    }
}

/// Returns the dimension names of an `input` without a static type. An unnamed one is `INPUT:AXIS`.
fn list_dynamic_dims(input: &TensorDef) -> Result<Vec<String>> {
    let Some(ValueInfo {
        dtype: Some(_),
        dims: Some(dims),
        ..
    }) = &input.declared
    else {
        let name = quote(&input.name);
        return Err(unsupported!(
            "the input {name} is not a tensor of a known dtype and rank"
        ));
    };
    let mut names = Vec::new();
    for (axis, dim) in dims.iter().enumerate() {
        match dim {
            Dim::Named(name) if name.is_empty() => names.push(format!("{}:{axis}", input.name)),
            Dim::Named(name) => names.push(name.clone()),
            Dim::Fixed(_) => {}
        }
    }
    ensure!(
        !names.is_empty(),
        "the input {} is too large: {}",
        quote(&input.name),
        input.format_type()
    );
    Ok(names)
}
