//! An ONNX model, as plain data.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::PathBuf;

use crate::base::text;
use crate::tensor::Array;
use crate::tensor::fp8::Format;
use crate::tensor::storage::Region;
use crate::tensor::{Dtype, Shape, Tensor, TensorType};

/// An ONNX model.
#[derive(Clone, Default)]
pub struct Model {
    /// The version of the default operator set.
    pub(crate) opset: i64,
    /// The version of each other imported domain.
    pub(crate) domain_opsets: BTreeMap<String, i64>,
    pub(crate) graph: GraphDef,
    pub(crate) functions: Vec<Function>,
    /// The external data files that the model refers to.
    pub(crate) external_files: Vec<PathBuf>,
    /// The contents of `external_files`, by the location that the model gives.
    pub(crate) external_regions: HashMap<PathBuf, Region>,
    pub(crate) source: SourceMessage,
}

/// The encoded message that an item was read from, if any. The writer copies from it the fields
/// that the item does not represent, such as doc strings.
#[derive(Clone, Default)]
pub struct SourceMessage(pub Option<Region>);

impl fmt::Debug for SourceMessage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SourceMessage")
    }
}

/// A model-local function. A node calls it by its `domain`, `name` (as op type) and `overload`.
#[derive(Clone, Default)]
pub struct Function {
    pub name: String,
    /// Empty for the default domain.
    pub domain: String,
    pub overload: String,
    /// The attributes that have no default.
    pub attribute_names: Vec<String>,
    pub attribute_defaults: Vec<(String, Attribute)>,
    /// The version of each imported domain. The key of the default domain is empty.
    pub opsets: BTreeMap<String, i64>,
    /// It has no initializers, and its inputs and outputs have only names.
    pub body: GraphDef,
    pub source: SourceMessage,
}

#[derive(Clone, Default)]
pub struct GraphDef {
    pub nodes: Vec<Node>,
    pub initializers: Vec<Initializer>,
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
    /// The declared types of intermediate tensors.
    pub values: Vec<ValueInfo>,
    pub unsupported_initializers: Vec<UnsupportedInitializer>,
    pub source: SourceMessage,
}

/// An initializer whose element type has no [`Dtype`], such as STRING.
#[derive(Clone)]
pub struct UnsupportedInitializer {
    pub name: String,
    pub reason: String,
}

#[derive(Clone)]
pub struct Initializer {
    pub name: String,
    pub ty: TensorType,
    /// Absent in a compiled bundle's model, whose weights are objects of the bundle.
    pub data: Option<Tensor>,
}

/// A node. An omitted optional input or output has an empty name.
#[derive(Clone, Default)]
pub struct Node {
    pub name: String,
    pub op_type: String,
    /// Empty for the default domain.
    pub domain: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
    /// Selects among the model's functions that have the same domain and name.
    pub overload: String,
    /// The keys and values of `metadata_props`.
    pub metadata: Vec<(String, String)>,
    pub source: SourceMessage,
}

/// The value of a node's attribute.
#[derive(Clone)]
#[allow(missing_docs)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(Tensor),
    Graph(GraphDef),
    /// In a function's body, the value of the caller's attribute with this name.
    Reference(String),
    /// A kind that no supported op takes.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Dim {
    Fixed(usize),
    /// A dynamic dimension. The name may be empty.
    Named(String),
}

/// A tensor's type as far as the file declares it.
#[derive(Clone, Debug, Default)]
pub struct ValueInfo {
    pub name: String,
    pub dtype: Option<Dtype>,
    pub dims: Option<Vec<Dim>>,
    pub(crate) source: SourceMessage,
}

impl ValueInfo {
    pub fn from_type(name: &str, ty: &TensorType) -> Self {
        Self {
            name: name.into(),
            dtype: Some(ty.dtype),
            dims: Some(ty.shape.iter().map(|&dim| Dim::Fixed(dim)).collect()),
            source: SourceMessage::default(),
        }
    }

    /// Returns the type, if the dtype and every dimension are declared.
    pub fn to_static_type(&self) -> Option<TensorType> {
        let mut lengths = Vec::new();
        for dim in self.dims.as_ref()? {
            match dim {
                Dim::Fixed(length) => lengths.push(*length),
                Dim::Named(_) => return None,
            }
        }
        Some(TensorType::new(self.dtype?, Shape::new(&lengths).ok()?))
    }

    /// Whether `shape` has the declared rank and every fixed dimension.
    pub fn accepts_shape(&self, shape: &Shape) -> bool {
        let Some(dims) = &self.dims else { return true };
        dims.len() == shape.rank()
            && dims
                .iter()
                .zip(shape.iter())
                .all(|(dim, length)| match dim {
                    Dim::Fixed(expected) => expected == length,
                    Dim::Named(_) => true,
                })
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => length.fmt(formatter),
            Self::Named(name) if name.is_empty() => formatter.write_str("?"),
            Self::Named(name) => formatter.write_str(&text::escape(name)),
        }
    }
}

impl fmt::Display for ValueInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = self.dtype.map_or("?", Dtype::name);
        match &self.dims {
            Some(dims) => write!(formatter, "{dtype} [{}]", text::join(dims, ", ")),
            None => write!(formatter, "{dtype} […]"),
        }
    }
}

impl GraphDef {
    /// Lists the unsupported initializers that a node or an output reads.
    pub fn list_used_unsupported_initializers(&self) -> Vec<UnsupportedInitializer> {
        let mut initializers = self.unsupported_initializers.clone();
        if initializers.is_empty() {
            return initializers;
        }
        let used_names = self.list_used_names();
        initializers.retain(|initializer| used_names.contains(&initializer.name));
        initializers
    }

    /// Removes the initializers that nothing reads and whose data is missing, in subgraphs too.
    pub fn remove_unused_unreadable_initializers(&mut self) {
        let mut removed_names = HashSet::new();
        for Initializer { name, data, .. } in &self.initializers {
            if data
                .as_ref()
                .is_some_and(|data| data.check_available().is_err())
            {
                removed_names.insert(name.clone());
            }
        }
        if !removed_names.is_empty() {
            let used_names = self.list_used_names();
            removed_names.retain(|name| !used_names.contains(name));
        }
        let is_kept = |name: &String| !removed_names.contains(name);
        self.initializers.retain(|tensor| is_kept(&tensor.name));
        self.inputs.retain(|input| is_kept(&input.name));
        for (_, attribute) in self.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
            if let Attribute::Graph(subgraph) = attribute {
                subgraph.remove_unused_unreadable_initializers();
            }
        }
    }

    /// Returns the names that a node or an output reads.
    fn list_used_names(&self) -> HashSet<String> {
        let mut used_names = HashSet::new();
        for node in &self.nodes {
            used_names.extend(node.inputs.iter().cloned());
            used_names.extend(node.list_captures());
        }
        used_names.extend(self.outputs.iter().map(|output| output.name.clone()));
        used_names
    }

    /// Returns the names that this graph reads and does not define, with repetitions.
    fn list_free_names(&self) -> Vec<String> {
        let mut defined_names: HashSet<&String> = HashSet::new();
        defined_names.extend(self.inputs.iter().map(|input| &input.name));
        defined_names.extend(
            self.initializers
                .iter()
                .map(|initializer| &initializer.name),
        );
        let unsupported_initializers = self.unsupported_initializers.iter();
        defined_names.extend(unsupported_initializers.map(|initializer| &initializer.name));
        let mut names = Vec::new();
        for node in &self.nodes {
            defined_names.extend(&node.outputs);
            names.extend_from_slice(&node.inputs);
            names.extend(node.list_captures());
        }
        names.extend(self.outputs.iter().map(|output| output.name.clone()));
        names.retain(|name| !name.is_empty() && !defined_names.contains(name));
        names
    }
}

impl Attribute {
    /// Converts a number or a list of numbers to the tensor that a Constant node gives for it.
    fn to_tensor(&self) -> Option<Tensor> {
        let array = match self {
            Self::Tensor(tensor) => return Some(tensor.clone()),
            Self::Int(value) => Array::from_i64(&[], vec![*value]),
            Self::Ints(values) => Array::from_i64(&[values.len()], values.clone()),
            Self::Float(value) => Array::from_f32(&[], vec![*value]),
            Self::Floats(values) => Array::from_f32(&[values.len()], values.clone()),
            _ => return None,
        };
        Some(array.ok()?.to_tensor())
    }
}

impl Node {
    /// Returns the value of a Constant node, if it is dense and numeric.
    pub fn get_constant_value(&self) -> Option<Tensor> {
        if self.op_type != "Constant" || !self.domain.is_empty() {
            return None;
        }
        let (_, value) = self
            .attributes
            .iter()
            .find(|(name, _)| name.starts_with("value"))?;
        value.to_tensor()
    }

    pub fn find_attribute(&self, name: &str) -> Option<&Attribute> {
        let (_, attribute) = self.attributes.iter().find(|(key, _)| key == name)?;
        Some(attribute)
    }

    /// Iterates over the graphs in this node's attributes.
    pub fn iter_subgraphs(&self) -> impl Iterator<Item = &GraphDef> {
        self.attributes
            .iter()
            .filter_map(|(_, attribute)| match attribute {
                Attribute::Graph(subgraph) => Some(subgraph),
                _ => None,
            })
    }

    /// Returns the outer tensors that this node's subgraphs read, each once, in order of first use.
    pub fn list_captures(&self) -> Vec<String> {
        let mut names: Vec<String> = self
            .iter_subgraphs()
            .flat_map(GraphDef::list_free_names)
            .collect();
        let mut seen_names = HashSet::new();
        names.retain(|name| seen_names.insert(name.clone()));
        names
    }
}

/// The codes of ONNX's `TensorProto.DataType`.
const ELEMENT_TYPES: [(i64, Dtype); 25] = [
    (1, Dtype::F32),
    (2, Dtype::U8),
    (3, Dtype::S8),
    (4, Dtype::U16),
    (5, Dtype::S16),
    (6, Dtype::S32),
    (7, Dtype::S64),
    (9, Dtype::Bool),
    (10, Dtype::F16),
    (11, Dtype::F64),
    (12, Dtype::U32),
    (13, Dtype::U64),
    (16, Dtype::BF16),
    (17, Dtype::from_fp8_format(Format::E4M3)),
    (18, Dtype::from_fp8_format(Format::F143)),
    (19, Dtype::from_fp8_format(Format::E5M2)),
    (20, Dtype::from_fp8_format(Format::F152)),
    (21, Dtype::U4),
    (22, Dtype::S4),
    (23, Dtype::from_fp8_format(Format::E2M1)),
    (24, Dtype::from_fp8_format(Format::E8M0)),
    (25, Dtype::U2),
    (26, Dtype::S2),
    (27, Dtype::from_fp8_format(Format::E2M3)),
    (28, Dtype::from_fp8_format(Format::E3M2)),
];

/// Converts an ONNX element type code. Returns `None` for an unsupported type.
pub fn decode_element_type(code: i64) -> Option<Dtype> {
    let (_, dtype) = ELEMENT_TYPES
        .iter()
        .find(|(known_code, _)| *known_code == code)?;
    Some(*dtype)
}

/// Returns the ONNX element type code of `dtype`, ignoring any FP8 scale.
pub fn encode_element_type(dtype: Dtype) -> i64 {
    let entry = ELEMENT_TYPES
        .iter()
        .find(|(_, known)| known.name() == dtype.name());
    entry.map_or(0, |(code, _)| *code)
}
