//! The contents of a pickle, as plain data. A call is recorded, and never made.

use std::ops::Index;

use crate::base::text;
use crate::tensor::Shape;
use crate::tensor::storage::Region;

/// Values refer to each other by id, because they may be shared or form cycles.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ValueId(pub usize);

pub struct Pickle {
    pub values: Vec<Value>,
    pub root: ValueId,
}

pub enum Value {
    None,
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// An integer of more than 64 bits.
    LargeInteger,
    /// A string of either kind. Python 2 does not distinguish them.
    Bytes(Box<[u8]>),
    /// A string that is too long to be a name, and stays in the file.
    LongBytes(Region),
    /// A class or a function, as `module.name`.
    Global(String),
    /// A list, a tuple or a set.
    Sequence(Vec<ValueId>),
    /// A dict, or the result of a call.
    Object(Box<Object>),
    /// Refers to data outside the pickle.
    PersistentId(ValueId),
}

#[derive(Default)]
pub struct Object {
    /// `None` for a dict.
    pub callable: Option<ValueId>,
    pub arguments: Vec<ValueId>,
    /// The elements of a subclass of `list`.
    pub elements: Vec<ValueId>,
    pub items: Vec<Item>,
    /// The argument of `__setstate__`, which usually is a dict of attributes.
    pub state: Option<ValueId>,
}

#[derive(Clone, Copy)]
pub struct Item {
    pub key: ValueId,
    pub value: ValueId,
}

impl Index<ValueId> for Pickle {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }
}

impl Value {
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn as_global(&self) -> Option<&str> {
        match self {
            Self::Global(name) => Some(name),
            _ => None,
        }
    }

    pub fn as_sequence(&self) -> Option<&[ValueId]> {
        match self {
            Self::Sequence(elements) => Some(elements),
            _ => None,
        }
    }

    pub fn as_object(&self) -> Option<&Object> {
        match self {
            Self::Object(object) => Some(object),
            _ => None,
        }
    }

    /// Returns a non-negative integer.
    pub fn to_size(&self) -> Option<u64> {
        match self {
            Self::Integer(value) => u64::try_from(*value).ok(),
            _ => None,
        }
    }

    pub fn to_region(&self) -> Option<Region> {
        match self {
            Self::Bytes(bytes) => Some(Region::from_bytes(bytes.to_vec())),
            Self::LongBytes(region) => Some(region.clone()),
            _ => None,
        }
    }

    /// Formats a string or a number as Python's `str` does.
    pub fn format_scalar(&self) -> Option<String> {
        Some(match self {
            Self::Bytes(bytes) => text::decode_name(bytes),
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Bool(true) => "True".into(),
            Self::Bool(false) => "False".into(),
            Self::None => "None".into(),
            _ => return None,
        })
    }
}

impl Pickle {
    /// Returns the name of the class or function that creates `object`.
    pub fn get_callable_name(&self, object: &Object) -> Option<&str> {
        self[object.callable?].as_global()
    }

    /// Returns a shape or strides.
    pub fn list_sizes(&self, id: ValueId) -> Option<Vec<u64>> {
        // A `torch.Size` is a call with one tuple.
        let sequence = match &self[id] {
            Value::Object(object) => &self[*object.arguments.first()?],
            other => other,
        };
        let elements = sequence.as_sequence()?;
        Shape::check_rank(elements.len()).ok()?;
        elements.iter().map(|&id| self[id].to_size()).collect()
    }
}
