//! The graph of a composite op for inputs of certain types, and the kernel that runs it.

use super::context::{BodyContext, BuildBody};
use crate::base::error::Result;
use crate::base::ids::{IdVec, TensorId};
use crate::ir::graph::Graph;
use crate::ir::op::{Location, OpKind};
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::context::OpContext;
use crate::ops::execution_context::ExecutionContext;
use crate::ops::executor::{ExecutionPlan, Retention, require_value};
use crate::ops::gradient::expr::ExprArena;
use crate::ops::gradient::writer::ExprWriter;
use crate::ops::kernel::{Kernel, KernelArgs, Operand};
use crate::ops::preparation::{KernelFactory, check_output_count};
use crate::tensor::{Array, Dtype, Shape, TensorType};

/// A graph whose ops and computed tensors are named `NODE/inner`.
pub struct Body {
    pub graph: Graph,
    /// The tensor of each input of the node. `None` is an omitted input.
    pub inputs: Vec<Option<TensorId>>,
    /// The tensor of each output of the node: distinct, and computed by an op of `graph`.
    pub outputs: Vec<Option<TensorId>>,
}

impl Body {
    /// `constant_inputs` are the inputs whose values `build_body` may read.
    pub fn new(
        context: &OpContext,
        build_body: BuildBody,
        constant_inputs: &[usize],
    ) -> Result<Self> {
        let mut graph = Graph::default();
        let mut inputs = Vec::new();
        let mut operands = Vec::new();
        for (index, operand) in context.operands.iter().enumerate() {
            let Some(Operand { ty, value }) = *operand else {
                inputs.push(None);
                operands.push(None);
                continue;
            };
            // The other values may change between runs, as those of weights do.
            let value = value.filter(|_| constant_inputs.contains(&index));
            let name = context.node.inputs.get(index).map_or("", String::as_str);
            let tensor_id = graph.add_tensor(name, TensorOrigin::Input, Some(ty.clone()));
            graph[tensor_id].constant_value = value.cloned();
            inputs.push(Some(tensor_id));
            operands.push(Some(Operand { ty, value }));
        }

        let arena = ExprArena::default();
        let body_context = BodyContext {
            op: OpContext {
                operands: &operands,
                ..*context
            },
            arena: &arena,
            inputs: &inputs,
        };
        let results = build_body(&body_context)?;
        check_output_count(context.node, results.len())?;

        let mut writer = ExprWriter::new(
            &mut graph,
            context.node.name.clone(),
            OpKind::Model(0),
            Location::default(),
            context.factory,
        );
        let mut outputs = Vec::new();
        for (result, name) in results.into_iter().zip(&context.node.outputs) {
            if name.is_empty() {
                outputs.push(None);
            } else {
                outputs.push(Some(writer.write_output(result)?));
            }
        }
        Ok(Self {
            graph,
            inputs,
            outputs,
        })
    }

    /// Returns the kernel that runs the whole body as one op.
    pub fn into_kernel(self, factory: &'static dyn KernelFactory) -> Kernel {
        let output_types = self.list_output_types();
        let retained = self.outputs.iter().flatten().copied().collect();
        let plan = ExecutionPlan::new(&self.graph, Retention::Outputs(retained), factory);
        let compute = move |args: &KernelArgs| {
            let values = self.run(&plan, args.inputs, args.context)?;
            let mut outputs = Vec::new();
            for output in &self.outputs {
                outputs.push(match *output {
                    Some(tensor_id) => require_value(&self.graph, &values, tensor_id)?.clone(),
                    None => Array::from_constant(create_omitted_type(), 0.0),
                });
            }
            Ok(outputs)
        };
        Kernel::with_optional_types(output_types, compute)
    }

    /// Runs every op on the node's `inputs`, and returns the values that `plan` retains.
    pub fn run(
        &self,
        plan: &ExecutionPlan,
        inputs: &[Option<&Array>],
        context: &ExecutionContext,
    ) -> Result<IdVec<TensorId, Option<Array>>> {
        let mut values = IdVec::new();
        for tensor in &self.graph.tensors {
            values.push(tensor.constant_value.clone());
        }
        for (input, value) in self.inputs.iter().zip(inputs) {
            if let Some(tensor_id) = *input {
                values[tensor_id] = value.cloned();
            }
        }
        for op_id in self.graph.ops.keys() {
            plan.execute_step(&self.graph, op_id, &mut values, context)?;
        }
        Ok(values)
    }

    /// Returns `None` if a type depends on data.
    fn list_output_types(&self) -> Option<Vec<TensorType>> {
        let mut output_types = Vec::new();
        for output in &self.outputs {
            output_types.push(match *output {
                Some(tensor_id) => self.graph[tensor_id].ty.clone()?,
                None => create_omitted_type(),
            });
        }
        Some(output_types)
    }
}

/// A kernel's outputs are positional, so an empty tensor stands for one that the node omits.
fn create_omitted_type() -> TensorType {
    TensorType::new(Dtype::F32, Shape::new_unchecked(&[0]))
}
