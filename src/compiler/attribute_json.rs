//! A node's attributes as JSON.

use serde_json::{Map, Value, json};

use crate::ir::model::{Attribute, Node};

/// A tensor is described by its type, and a subgraph by the types of its nodes.
pub fn serialize_attributes(node: &Node) -> Map<String, Value> {
    let mut attributes = Map::new();
    for (name, attribute) in &node.attributes {
        attributes.insert(name.clone(), serialize_attribute(attribute));
    }
    attributes
}

fn serialize_attribute(attribute: &Attribute) -> Value {
    match attribute {
        Attribute::Int(value) => json!(value),
        Attribute::Ints(values) => json!(values),
        Attribute::Float(value) => serialize_float(*value),
        Attribute::Floats(values) => values.iter().copied().map(serialize_float).collect(),
        Attribute::Text(value) => json!(value),
        Attribute::Texts(values) => json!(values),
        Attribute::Tensor(tensor) => {
            json!({ "dtype": tensor.dtype.to_string(), "shape": &tensor.shape[..] })
        }
        Attribute::Graph(graph) => {
            let op_types: Vec<&String> = graph.nodes.iter().map(|node| &node.op_type).collect();
            json!({ "op_types": op_types })
        }
        _ => Value::Null,
    }
}

/// Gives the shortest decimal that reads back as `value`. JSON has no number for NaN or infinity.
fn serialize_float(value: f32) -> Value {
    let text = value.to_string();
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => json!(number),
        _ => Value::String(text),
    }
}
