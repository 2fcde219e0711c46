//! Emits expressions as ops of a graph.

use std::collections::{HashMap, HashSet};

use super::expr::{Expr, ExprArena, ExprId, ExprNode, create_node, create_scalar};
use crate::base::error::{Result, invalid};
use crate::base::ids::{OpId, TensorId};
use crate::base::text::quote;
use crate::ir::graph::Graph;
use crate::ir::model::{Attribute, Node, encode_element_type};
use crate::ir::op::{Location, Op, OpKind};
use crate::ops::domain::{Domain, NEWEST_OPSET};
use crate::ops::preparation::KernelFactory;
use crate::tensor::{Array, Dtype, Shape, TensorType};

/// Writes the gradient ops of one forward op, or the body of one composite op.
pub struct ExprWriter<'a> {
    graph: &'a mut Graph,
    factory: &'a dyn KernelFactory,
    kind: OpKind,
    location: Location,
    name_prefix: String,
    written_tensors: HashMap<ExprId, TensorId>,
    /// The outputs of the written ops that are not yet a gradient or an output of the body.
    intermediates: HashSet<TensorId>,
}

impl<'a> ExprWriter<'a> {
    /// The written ops and their outputs are named `name_prefix/inner`.
    pub fn new(
        graph: &'a mut Graph,
        name_prefix: String,
        kind: OpKind,
        location: Location,
        factory: &'a dyn KernelFactory,
    ) -> Self {
        Self {
            graph,
            factory,
            kind,
            location,
            name_prefix,
            written_tensors: HashMap::new(),
            intermediates: HashSet::new(),
        }
    }

    /// Writes gradient ops, on the IPU and pipeline stage of their forward op.
    pub fn for_gradients(
        graph: &'a mut Graph,
        forward_op_id: OpId,
        factory: &'a dyn KernelFactory,
    ) -> Self {
        let forward = &graph.ops[forward_op_id];
        let name_prefix = format!("{}_grad", forward.node.name);
        let location = forward.get_location();
        Self::new(graph, name_prefix, OpKind::Gradient, location, factory)
    }

    /// Writes the ops that compute `expr`, each at most once, and returns the result.
    pub fn write_expr(&mut self, expr: Expr) -> Result<TensorId> {
        if let Some(&tensor_id) = self.written_tensors.get(&expr.id) {
            return Ok(tensor_id);
        }
        let arena = expr.arena;
        let tensor_id = match arena.get_node(expr.id) {
            ExprNode::Tensor(Some(tensor_id)) => tensor_id,
            ExprNode::Tensor(None) | ExprNode::Number(_) => {
                return Err(invalid!("a required input is missing"));
            }
            ExprNode::Constant(value) => self.write_constant(value),
            ExprNode::Op {
                node,
                opset,
                inputs,
            } => self.write_op(arena, *node, opset, &inputs)?,
            ExprNode::Cast { input, dtype } => self.write_cast(arena.get_expr(input), dtype)?,
            ExprNode::Reshape { input, dims } => {
                self.write_reshape(arena.get_expr(input), &dims)?
            }
            ExprNode::FitToType { input, ty } => self.write_fit(arena.get_expr(input), &ty)?,
        };
        self.written_tensors.insert(expr.id, tensor_id);
        Ok(tensor_id)
    }

    /// As [`Self::write_expr`], but the result is computed by an op, and is no other output.
    pub fn write_output(&mut self, expr: Expr) -> Result<TensorId> {
        let mut tensor_id = self.write_expr(expr)?;
        if !self.intermediates.contains(&tensor_id) {
            tensor_id = self.write_expr(expr.apply_unary("Identity"))?;
        }
        self.intermediates.remove(&tensor_id);
        Ok(tensor_id)
    }

    /// Returns the sum of all `contributions` to a gradient, as a tensor called `name`.
    pub fn write_sum(&mut self, contributions: &[TensorId], name: &str) -> Result<TensorId> {
        if let [tensor_id] = *contributions
            && self.intermediates.remove(&tensor_id)
        {
            self.graph.rename_tensor(tensor_id, name);
            return Ok(tensor_id);
        }
        let op_type = if contributions.len() == 1 {
            "Identity"
        } else {
            "Sum"
        };
        let node = create_node(Domain::Onnx, op_type, &[]);
        let inputs = contributions.iter().copied().map(Some).collect();
        self.append_op(node, NEWEST_OPSET, inputs, name)
    }

    fn append_op(
        &mut self,
        node: Node,
        opset: i64,
        inputs: Vec<Option<TensorId>>,
        output_name: &str,
    ) -> Result<TensorId> {
        let op = Op {
            inputs,
            ipu: self.location.ipu,
            stage: self.location.stage,
            ..Op::new(node, opset, self.kind.clone())
        };
        crate::ops::inference::append_op(self.graph, op, output_name, self.factory)
    }

    fn get_type(&self, tensor_id: TensorId) -> Result<TensorType> {
        match &self.graph[tensor_id].ty {
            Some(ty) => Ok(ty.clone()),
            None => Err(invalid!(
                "a shape in {} is not known",
                quote(&self.name_prefix)
            )),
        }
    }

    fn write_constant(&mut self, value: Array) -> TensorId {
        self.graph
            .add_constant(&format!("{}/constant", self.name_prefix), value)
    }

    fn write_op(
        &mut self,
        arena: &ExprArena,
        mut node: Node,
        opset: i64,
        inputs: &[ExprId],
    ) -> Result<TensorId> {
        let inputs = self.write_inputs(arena, inputs)?;
        let mut inner_name = std::mem::take(&mut node.name);
        if inner_name.is_empty() {
            inner_name = node.op_type.clone();
        }
        let output_name = format!("{}/{inner_name}", self.name_prefix);
        let output = self.append_op(node, opset, inputs, &output_name)?;
        self.intermediates.insert(output);
        Ok(output)
    }

    /// Writes the numbers last, since they take the dtype of the last tensor input.
    fn write_inputs(
        &mut self,
        arena: &ExprArena,
        inputs: &[ExprId],
    ) -> Result<Vec<Option<TensorId>>> {
        let mut tensor_ids = vec![None; inputs.len()];
        for (index, &input) in inputs.iter().enumerate() {
            if !matches!(
                arena.get_node(input),
                ExprNode::Tensor(None) | ExprNode::Number(_)
            ) {
                tensor_ids[index] = Some(self.write_expr(arena.get_expr(input))?);
            }
        }
        let last_tensor = tensor_ids.iter().flatten().last().copied();
        for (index, &input) in inputs.iter().enumerate() {
            if let ExprNode::Number(value) = arena.get_node(input) {
                let dtype = match last_tensor {
                    Some(tensor_id) => self.get_type(tensor_id)?.dtype,
                    None => Dtype::F32,
                };
                tensor_ids[index] = Some(self.write_constant(create_scalar(dtype, value)));
            }
        }
        Ok(tensor_ids)
    }

    fn write_cast(&mut self, input: Expr, dtype: Dtype) -> Result<TensorId> {
        let input_id = self.write_expr(input)?;
        if self.get_type(input_id)?.dtype == dtype {
            return Ok(input_id);
        }
        let attributes = [("to", Attribute::Int(encode_element_type(dtype)))];
        self.write_expr(input.arena.add_op("Cast", &[input], &attributes))
    }

    fn write_reshape(&mut self, input: Expr, dims: &[usize]) -> Result<TensorId> {
        let input_id = self.write_expr(input)?;
        if *self.get_type(input_id)?.shape == *dims {
            return Ok(input_id);
        }
        let shape = input.arena.add_int_list(dims.iter().map(|&dim| dim as i64));
        let attributes = [("allowzero", Attribute::Int(1))];
        self.write_expr(input.arena.add_op("Reshape", &[input, shape], &attributes))
    }

    fn write_fit(&mut self, input: Expr, target: &TensorType) -> Result<TensorId> {
        let input_id = self.write_expr(input)?;
        let input_shape = self.get_type(input_id)?.shape;
        self.write_expr(fit_to_shape(input, &input_shape, &target.shape).cast(target.dtype))
    }
}

/// Sums `input` over the axes along which `target` is broadcast, then expands it to `target`.
fn fit_to_shape<'a>(input: Expr<'a>, input_shape: &Shape, target: &Shape) -> Expr<'a> {
    let mut summed_axes = Vec::new();
    let mut reduced_dims = Vec::new();
    for (axis, &dim) in input_shape.iter().enumerate() {
        // Broadcasting aligns the last axes.
        let target_axis = (axis + target.rank()).checked_sub(input_shape.rank());
        let is_broadcast = target_axis.is_none_or(|target_axis| target[target_axis] == 1);
        if is_broadcast && dim != 1 {
            summed_axes.push(axis);
        }
        if target_axis.is_some() {
            reduced_dims.push(if is_broadcast { 1 } else { dim });
        }
    }
    let reduced = input.sum(&summed_axes).reshape(&reduced_dims);
    if reduced_dims == **target {
        return reduced;
    }
    let shape = input
        .arena
        .add_int_list(target.iter().map(|&dim| dim as i64));
    reduced.apply_binary("Expand", shape)
}
