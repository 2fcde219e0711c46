//! Symbolic tensor expressions, in which gradient rules and composite ops are written.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Range, Sub};

use crate::base::ids::TensorId;
use crate::ir::model::{Attribute, Node};
use crate::ir::op::Op;
use crate::ops::domain::{Domain, NEWEST_OPSET};
use crate::tensor::{Array, Dtype, Shape, TensorType};

/// The index of an expression in its [`ExprArena`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ExprId(usize);

#[derive(Clone)]
pub(super) enum ExprNode {
    /// `None` is an omitted input.
    Tensor(Option<TensorId>),
    Constant(Array),
    /// A scalar that takes the dtype of the consuming op's last tensor input.
    Number(f64),
    Op {
        node: Box<Node>,
        opset: i64,
        inputs: Vec<ExprId>,
    },
    // The remaining variants emit ops only if they change the type of `input`.
    Cast {
        input: ExprId,
        dtype: Dtype,
    },
    Reshape {
        input: ExprId,
        dims: Vec<usize>,
    },
    FitToType {
        input: ExprId,
        ty: TensorType,
    },
}

/// Owns the expressions that one gradient rule or composite op builds.
#[derive(Default)]
pub struct ExprArena {
    nodes: RefCell<Vec<ExprNode>>,
}

/// A handle to an expression in an [`ExprArena`].
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    pub(super) arena: &'a ExprArena,
    pub(super) id: ExprId,
}

pub fn create_ints_attribute(values: impl IntoIterator<Item = usize>) -> Attribute {
    Attribute::Ints(values.into_iter().map(|value| value as i64).collect())
}

pub fn create_scalar(dtype: Dtype, value: f64) -> Array {
    Array::from_constant(TensorType::new(dtype, Shape::default()), value)
}

pub(super) fn create_node(domain: Domain, op_type: &str, attributes: &[(&str, Attribute)]) -> Node {
    let mut node = Node {
        op_type: op_type.into(),
        domain: domain.name().into(),
        ..Node::default()
    };
    for (name, value) in attributes {
        node.attributes.push((name.to_string(), value.clone()));
    }
    node
}

/// Creates a node with the attributes of `forward`, except placement and fill values.
fn create_node_like(forward: &Op, domain: Domain, op_type: &str) -> Node {
    let mut node = create_node(domain, op_type, &[]);
    for (name, value) in &forward.node.attributes {
        let is_placement = name.starts_with("__");
        let is_fill_value = name.ends_with("value");
        if !is_placement && !is_fill_value {
            node.attributes.push((name.clone(), value.clone()));
        }
    }
    node
}

impl ExprArena {
    fn add_node(&self, node: ExprNode) -> Expr<'_> {
        let mut nodes = self.nodes.borrow_mut();
        let id = ExprId(nodes.len());
        nodes.push(node);
        self.get_expr(id)
    }

    fn add_op_node(&self, node: Node, opset: i64, inputs: &[Expr]) -> Expr<'_> {
        let inputs = inputs.iter().map(|input| input.id).collect();
        self.add_node(ExprNode::Op {
            node: Box::new(node),
            opset,
            inputs,
        })
    }

    pub(super) fn get_expr(&self, id: ExprId) -> Expr<'_> {
        Expr { arena: self, id }
    }

    pub(super) fn get_node(&self, id: ExprId) -> ExprNode {
        self.nodes.borrow()[id.0].clone()
    }

    /// Refers to a tensor of the graph. `None` is an omitted input.
    pub fn add_tensor(&self, id: Option<TensorId>) -> Expr<'_> {
        self.add_node(ExprNode::Tensor(id))
    }

    pub fn add_constant(&self, value: Array) -> Expr<'_> {
        self.add_node(ExprNode::Constant(value))
    }

    pub fn add_scalar(&self, dtype: Dtype, value: f64) -> Expr<'_> {
        self.add_constant(create_scalar(dtype, value))
    }

    /// Adds a constant S64 vector.
    pub fn add_int_list(&self, values: impl IntoIterator<Item = i64>) -> Expr<'_> {
        let values: Vec<i64> = values.into_iter().collect();
        let ty = TensorType::new(Dtype::S64, Shape::new_unchecked(&[values.len()]));
        self.add_constant(Array::new(ty, values))
    }

    /// Adds the S64 vector `0, 1, …, length - 1`.
    pub fn add_range(&self, length: usize) -> Expr<'_> {
        let bounds = [0, length, 1].map(|value| self.add_scalar(Dtype::S64, value as f64));
        self.add_op("Range", &bounds, &[])
    }

    pub fn add_zeros(&self, ty: &TensorType) -> Expr<'_> {
        self.add_scalar(ty.dtype, 0.0).fit_to_type(ty)
    }

    /// Adds an op of the default ONNX domain, at the newest opset.
    pub fn add_op(
        &self,
        op_type: &str,
        inputs: &[Expr],
        attributes: &[(&str, Attribute)],
    ) -> Expr<'_> {
        let node = create_node(Domain::Onnx, op_type, attributes);
        self.add_op_node(node, NEWEST_OPSET, inputs)
    }

    /// As [`Self::add_op`], for an op of [`Domain::Internal`].
    pub fn add_internal_op(
        &self,
        op_type: &str,
        inputs: &[Expr],
        attributes: &[(&str, Attribute)],
    ) -> Expr<'_> {
        self.add_domain_op(Domain::Internal, op_type, inputs, attributes)
    }

    /// As [`Self::add_op`], for an op of `domain`.
    pub fn add_domain_op(
        &self,
        domain: Domain,
        op_type: &str,
        inputs: &[Expr],
        attributes: &[(&str, Attribute)],
    ) -> Expr<'_> {
        let node = create_node(domain, op_type, attributes);
        self.add_op_node(node, NEWEST_OPSET, inputs)
    }

    /// Adds an ONNX op with the opset and attributes of `forward`, except placement and fill
    /// values.
    pub fn add_op_like(&self, forward: &Op, op_type: &str, inputs: &[Expr]) -> Expr<'_> {
        let node = create_node_like(forward, Domain::Onnx, op_type);
        self.add_op_node(node, forward.opset, inputs)
    }

    /// As [`Self::add_op_like`], for an op of [`Domain::Internal`].
    pub fn add_internal_op_like(&self, forward: &Op, op_type: &str, inputs: &[Expr]) -> Expr<'_> {
        let node = create_node_like(forward, Domain::Internal, op_type);
        self.add_op_node(node, forward.opset, inputs)
    }
}

/// An expression, or a number that converts to one.
pub trait IntoExpr<'a> {
    fn into_expr(self, arena: &'a ExprArena) -> Expr<'a>;
}

impl<'a> IntoExpr<'a> for Expr<'a> {
    fn into_expr(self, _: &'a ExprArena) -> Self {
        self
    }
}

impl<'a> IntoExpr<'a> for f64 {
    fn into_expr(self, arena: &'a ExprArena) -> Expr<'a> {
        arena.add_node(ExprNode::Number(self))
    }
}

impl<'a> Expr<'a> {
    /// Returns the same expression, with the lifetime of its `arena`.
    pub fn rebind(self, arena: &ExprArena) -> Expr<'_> {
        arena.get_expr(self.id)
    }

    /// Names the op that computes this expression `NODE/name`, and not after its type.
    pub fn with_name(self, name: &str) -> Self {
        if let ExprNode::Op { node, .. } = &mut self.arena.nodes.borrow_mut()[self.id.0] {
            node.name = name.into();
        }
        self
    }

    /// Applies an ONNX op whose first input is this expression.
    pub fn apply(
        self,
        op_type: &str,
        other_inputs: &[Self],
        attributes: &[(&str, Attribute)],
    ) -> Self {
        let inputs = [&[self], other_inputs].concat();
        self.arena.add_op(op_type, &inputs, attributes)
    }

    pub fn apply_unary(self, op_type: &str) -> Self {
        self.arena.add_op(op_type, &[self], &[])
    }

    pub fn apply_binary(self, op_type: &str, other: impl IntoExpr<'a>) -> Self {
        self.arena
            .add_op(op_type, &[self, other.into_expr(self.arena)], &[])
    }

    /// Returns the condition `self > 0`.
    pub fn compare_positive(self) -> Self {
        self.apply_binary("Greater", 0.0)
    }

    /// Selects `if_true` where this condition holds, and `if_false` elsewhere.
    pub fn select(self, if_true: impl IntoExpr<'a>, if_false: impl IntoExpr<'a>) -> Self {
        let if_true = if_true.into_expr(self.arena);
        let if_false = if_false.into_expr(self.arena);
        self.arena.add_op("Where", &[self, if_true, if_false], &[])
    }

    /// Applies a Reduce op that keeps `axes` with length 1. Empty `axes` reduce nothing.
    pub fn reduce(self, op_type: &str, axes: &[usize]) -> Self {
        if axes.is_empty() {
            return self;
        }
        let axes = self
            .arena
            .add_int_list(axes.iter().map(|&axis| axis as i64));
        self.apply_binary(op_type, axes)
    }

    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce("ReduceSum", axes)
    }

    pub fn transpose(self, permutation: &[usize]) -> Self {
        if permutation.is_sorted() {
            return self;
        }
        let attribute = create_ints_attribute(permutation.iter().copied());
        self.arena
            .add_op("Transpose", &[self], &[("perm", attribute)])
    }

    pub fn slice_axis(self, axis: usize, indices: Range<usize>) -> Self {
        let operands = [indices.start, indices.end, axis];
        let operands = operands.map(|value| self.arena.add_int_list([value as i64]));
        self.apply("Slice", &operands, &[])
    }

    pub fn concatenate(self, others: &[Self], axis: usize) -> Self {
        self.apply("Concat", others, &[("axis", Attribute::Int(axis as i64))])
    }

    pub fn cast(self, dtype: Dtype) -> Self {
        self.arena.add_node(ExprNode::Cast {
            input: self.id,
            dtype,
        })
    }

    pub fn reshape(self, dims: &[usize]) -> Self {
        self.arena.add_node(ExprNode::Reshape {
            input: self.id,
            dims: dims.into(),
        })
    }

    /// Sums over the axes along which `ty` is broadcast, expands to its shape and casts to it.
    pub fn fit_to_type(self, ty: &TensorType) -> Self {
        self.arena.add_node(ExprNode::FitToType {
            input: self.id,
            ty: ty.clone(),
        })
    }
}

/// Implements an operator trait with the ONNX op of the same name.
macro_rules! implement_operator {
    ($operator:ident, $method:ident) => {
        impl<'a, T: IntoExpr<'a>> $operator<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.apply_binary(stringify!($operator), other)
            }
        }

        impl<'a> $operator<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                self.into_expr(other.arena).$method(other)
            }
        }
    };
}

implement_operator!(Add, add);
implement_operator!(Sub, sub);
implement_operator!(Mul, mul);
implement_operator!(Div, div);

impl Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply_unary("Neg")
    }
}
