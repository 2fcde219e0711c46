//! Infers which tensors are F32. Unlike type inference, this needs neither shapes nor kernels.

use super::op_rules::{has_known_schema, is_container_op};
use crate::base::ids::{IdVec, NodeId, ValueId};
use crate::ir::model::{Attribute, Node, encode_element_type};
use crate::ir::resolved::{ResolvedModel, Scope, ValueSource};
use crate::tensor::Dtype;

#[derive(Clone, Copy, PartialEq)]
pub enum TypeClass {
    F32,
    Other,
    /// The undeclared result of an op without a known schema, or a sequence.
    Unknown,
}

impl From<Dtype> for TypeClass {
    fn from(dtype: Dtype) -> Self {
        if dtype == Dtype::F32 {
            Self::F32
        } else {
            Self::Other
        }
    }
}

pub fn infer_type_classes(model: &ResolvedModel) -> IdVec<ValueId, TypeClass> {
    let mut inference = Inference {
        model,
        classes: IdVec::new(),
    };
    // A value's id is greater than the ids of the values that it is computed from.
    for (value_id, value) in model.values.iter_enumerated() {
        let declared_dtype = value.declared.and_then(|declared| declared.dtype);
        let class = match (&value.source, declared_dtype) {
            (ValueSource::Initializer(initializer), _) => initializer.ty.dtype.into(),
            (ValueSource::Constant { data, .. }, _) => data.dtype.into(),
            (ValueSource::Unsupported, _) => TypeClass::Other,
            (_, Some(dtype)) => dtype.into(),
            (ValueSource::Input, None) => {
                inference.infer_input(&model.scopes[value.scope], value_id)
            }
            (&ValueSource::Computed { node, output_index }, None) => {
                inference.infer_output(node, output_index)
            }
        };
        inference.classes.push(class);
    }
    inference.classes
}

struct Inference<'a> {
    model: &'a ResolvedModel<'a>,
    classes: IdVec<ValueId, TypeClass>,
}

impl Inference<'_> {
    /// The inputs of a Loop's or a Scan's body correspond to those of the op.
    fn infer_input(&self, scope: &Scope, value_id: ValueId) -> TypeClass {
        let (Some(parent), Ok(input_index)) = (scope.parent, scope.inputs.binary_search(&value_id))
        else {
            return TypeClass::Unknown;
        };
        match (self.model.nodes[parent].node.op_type.as_str(), input_index) {
            ("Loop", 0 | 1) => TypeClass::Other,
            ("Loop" | "Scan", _) => self.get_input_class(parent, input_index),
            _ => TypeClass::Unknown,
        }
    }

    fn infer_output(&self, node_id: NodeId, output_index: usize) -> TypeClass {
        let node = self.model.nodes[node_id].node;
        let get_input = |input_index| self.get_input_class(node_id, input_index);
        let get_attribute = |name| get_attribute_class(node, name);
        match (node.op_type.as_str(), output_index) {
            _ if !has_known_schema(node) => TypeClass::Unknown,
            ("SequenceLength" | "OptionalHasElement", _) => TypeClass::Other,
            (op_type, _) if is_container_op(op_type) => TypeClass::Unknown,
            ("Constant", _) => TypeClass::Unknown,
            (op_type, _) if NON_FLOAT_OPS.contains(&op_type) => TypeClass::Other,
            ("Dropout", 1) if self.model.opset < 10 => get_input(0),
            ("Dropout" | "MaxPool" | "TopK" | "Unique", 1..) => TypeClass::Other,
            ("DynamicQuantizeLinear", 1) | ("TfIdfVectorizer", _) => TypeClass::F32,
            ("DynamicQuantizeLinear", _) => TypeClass::Other,
            ("If" | "Scan", _) => self.get_subgraph_output_class(node_id, output_index),
            ("Loop", _) => self.get_subgraph_output_class(node_id, output_index + 1),
            ("Cast" | "BitCast", _) => get_attribute("to").unwrap_or(TypeClass::Unknown),
            ("CastLike" | "RMSNormalization" | "Where", _) => get_input(1),
            ("EmbedLayerNormalization", 1) => TypeClass::Other,
            ("SkipLayerNormalization", 1 | 2) => TypeClass::F32,
            ("OneHot" | "EmbedLayerNormalization", _) | ("Attention", 2) => get_input(2),
            ("BatchNormalization", 1..) => get_input(3),
            ("LayerNormalization", 1..) => get_attribute("stash_type").unwrap_or(TypeClass::F32),
            ("ConstantOfShape", _) => get_attribute("value").unwrap_or(TypeClass::F32),
            ("DequantizeLinear", _) => get_attribute("output_dtype").unwrap_or(get_input(1)),
            ("DequantizePacked", _) => get_attribute("output_dtype").unwrap_or(TypeClass::F32),
            ("RandomNormal" | "RandomUniform", _) => {
                get_attribute("dtype").unwrap_or(TypeClass::F32)
            }
            ("BlackmanWindow" | "HammingWindow" | "HannWindow" | "MelWeightMatrix", _) => {
                get_attribute("output_datatype").unwrap_or(TypeClass::F32)
            }
            _ => get_attribute("dtype").unwrap_or(get_input(0)),
        }
    }

    fn get_input_class(&self, node_id: NodeId, input_index: usize) -> TypeClass {
        let input = self.model.nodes[node_id].inputs.get(input_index);
        self.get_class(input.copied().flatten())
    }

    fn get_subgraph_output_class(&self, node_id: NodeId, output_index: usize) -> TypeClass {
        let subgraph = self.model.nodes[node_id].subgraphs.first();
        let output = subgraph.and_then(|&scope| self.model.scopes[scope].outputs.get(output_index));
        self.get_class(output.copied())
    }

    fn get_class(&self, value: Option<ValueId>) -> TypeClass {
        value.map_or(TypeClass::Unknown, |value_id| self.classes[value_id])
    }
}

/// The ops whose outputs are never F32, although an input may be.
const NON_FLOAT_OPS: &[&str] = &[
    "ArgMax",
    "ArgMin",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "IsInf",
    "IsNaN",
    "Less",
    "LessOrEqual",
    "Multinomial",
    "NonMaxSuppression",
    "NonZero",
    "QuantizeLinear",
    "Shape",
    "Size",
];

/// Returns the class of the element type code or the tensor in the attribute `name`.
fn get_attribute_class(node: &Node, name: &str) -> Option<TypeClass> {
    match node.find_attribute(name)? {
        Attribute::Int(0) => None,
        Attribute::Int(code) if *code == encode_element_type(Dtype::F32) => Some(TypeClass::F32),
        Attribute::Int(_) => Some(TypeClass::Other),
        Attribute::Tensor(tensor) => Some(tensor.dtype.into()),
        _ => Some(TypeClass::Unknown),
    }
}
