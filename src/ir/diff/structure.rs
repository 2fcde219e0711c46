//! Everything in a model that affects its results, with tensor names resolved to indices.
//!
//! Unlike [`crate::ir::model::Model`], this retains what ipuscope cannot compute, so that it can
//! still be compared.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use crate::base::text::{self, quote};
use crate::tensor::{Tensor, TensorType};

const MAX_LISTED_VALUES: usize = 12;

/// An index into [`Structure::values`].
pub type ValueId = usize;
/// An index into [`Structure::nodes`].
pub type NodeId = usize;

/// The nodes and values of all graphs and functions are in one table each.
pub struct Structure {
    pub opsets: BTreeMap<String, i64>,
    pub training_info: Vec<Literal>,
    pub main_graph: Graph,
    pub functions: BTreeMap<String, Function>,
    pub nodes: Vec<Node>,
    pub values: Vec<Value>,
}

pub struct Function {
    pub opsets: BTreeMap<String, i64>,
    pub attribute_names: Vec<String>,
    pub attribute_defaults: BTreeMap<String, Attribute>,
    pub body: Graph,
}

pub struct Graph {
    /// The nodes of its subgraphs have greater ids.
    pub nodes: Range<NodeId>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// An input or output of a graph.
pub struct Port {
    pub value: ValueId,
    /// The declared dtype and shape, safe to print.
    pub type_text: String,
    /// The declared type, if it is not a tensor of a supported dtype.
    pub other_type: Vec<Literal>,
}

#[derive(Default)]
pub struct Node {
    pub name: String,
    /// The op type, with its domain and overload if it has them.
    pub op_type: String,
    /// `None` is an omitted optional input.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: BTreeMap<String, Attribute>,
}

/// Floats are stored as their bits, so that they compare exactly.
#[derive(PartialEq, Hash)]
pub enum AttributeValue {
    Int(i64),
    Float(u32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<u32>),
    Texts(Vec<String>),
    /// The fields of any other kind, apart from its tensors and graphs.
    Other(Vec<Literal>),
}

pub struct Attribute {
    pub value: AttributeValue,
    pub constants: Vec<Constant>,
    pub graphs: Vec<Graph>,
}

/// A dense tensor, or the values or indices of a sparse one.
pub struct Constant {
    pub dtype_name: String,
    pub dims: Vec<i64>,
    /// Any values that `data` cannot represent.
    pub literals: Vec<Literal>,
    /// Raw bytes for an unsupported dtype. `None` for a compiled model's parameter.
    pub data: Option<Tensor>,
}

pub struct Value {
    pub name: String,
    pub source: Source,
}

pub enum Source {
    GraphInput,
    /// An input of a subgraph or a function, which is bound by position.
    LocalInput {
        index: usize,
    },
    Initializer {
        constants: Vec<Constant>,
    },
    NodeOutput {
        node: NodeId,
        index: usize,
    },
    Undefined,
}

/// An encoded field, which is compared exactly.
#[derive(PartialEq, Hash)]
pub enum Literal {
    Number { field: u64, value: u64 },
    Bytes { field: u64, value: Vec<u8> },
}

/// Returns an op type or a function name, with its domain and overload if it has them.
pub fn qualify_name(domain: &str, name: &str, overload: &str) -> String {
    let mut qualified_name = name.to_owned();
    if !domain.is_empty() {
        qualified_name = format!("{domain}::{qualified_name}");
    }
    if !overload.is_empty() {
        qualified_name = format!("{qualified_name}:{overload}");
    }
    qualified_name
}

impl Constant {
    pub fn new(ty: &TensorType, data: Option<Tensor>) -> Self {
        Self {
            dtype_name: ty.dtype.name().into(),
            dims: ty.shape.iter().map(|&length| length as i64).collect(),
            literals: Vec::new(),
            data,
        }
    }

    pub fn format_type(&self) -> String {
        format!("{} [{}]", self.dtype_name, text::join(&self.dims, ", "))
    }
}

impl From<AttributeValue> for Attribute {
    fn from(value: AttributeValue) -> Self {
        Self {
            value,
            constants: Vec::new(),
            graphs: Vec::new(),
        }
    }
}

/// Safe to print. A float always has a decimal point or an exponent.
impl fmt::Display for AttributeValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_float = |bits: &u32| format!("{:?}", f32::from_bits(*bits));
        let items: Vec<String> = match self {
            Self::Int(value) => return value.fmt(formatter),
            Self::Float(bits) => return format_float(bits).fmt(formatter),
            Self::Text(value) => return quote(value).fmt(formatter),
            Self::Other(_) => return formatter.write_str("a tensor, graph, type or reference"),
            Self::Ints(values) => values.iter().map(i64::to_string).collect(),
            Self::Floats(values) => values.iter().map(format_float).collect(),
            Self::Texts(values) => values.iter().map(|value| quote(value)).collect(),
        };
        write!(
            formatter,
            "[{}]",
            text::join_abbreviated(items, MAX_LISTED_VALUES)
        )
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.constants.first() {
            Some(constant) => constant.format_type().fmt(formatter),
            None => self.value.fmt(formatter),
        }
    }
}
