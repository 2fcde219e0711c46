//! Encodes a model. Whatever it does not represent is copied from its source messages.

use std::collections::{BTreeMap, HashMap};

use super::decoder::ModelSource;
use super::field::{attribute, function, graph, model, node, opset, tensor};
use super::schema::{MessageKind, read_entries, read_opsets, read_sparse_name};
use super::tensor_encoder::{DataFile, TensorEncoder, encode_entry};
use super::value_info::encode_value_info;
use crate::base::error::{Result, invalid};
use crate::base::text::quote;
use crate::formats::protobuf::{EncodedBytes, Message, MessageBuilder};
use crate::ir::model::{
    Attribute, Function, GraphDef, Initializer, Model, Node, SourceMessage, ValueInfo,
};

/// For a model that was not read from a file.
const DEFAULT_IR_VERSION: i64 = 8;

pub struct EncodedModel {
    pub message: EncodedBytes,
    pub data_file: Option<DataFile>,
}

/// With a `data_file`, the large tensors are appended to it.
pub fn encode_model_parts(model: &Model, data_file: Option<DataFile>) -> Result<EncodedModel> {
    let mut encoder = ModelEncoder {
        tensors: TensorEncoder {
            source: ModelSource::Opened(&model.external_regions),
            data_file,
        },
    };
    Ok(EncodedModel {
        message: encoder.encode_model(model)?,
        data_file: encoder.tensors.data_file,
    })
}

struct ModelEncoder<'a> {
    tensors: TensorEncoder<'a>,
}

impl ModelEncoder<'_> {
    fn encode_model(&mut self, definition: &Model) -> Result<EncodedBytes> {
        let source = parse_source(&definition.source)?;
        let mut builder = MessageBuilder::new(source.as_ref());
        builder.add_payload(model::GRAPH, self.encode_graph(&definition.graph)?);
        let mut opsets = definition.domain_opsets.clone();
        opsets.insert(String::new(), definition.opset);
        set_opsets(&mut builder, source.as_ref(), model::OPSET_IMPORT, &opsets)?;
        builder.set_payloads(model::FUNCTIONS, &definition.functions, |function| {
            self.encode_function(function)
        })?;
        if let Some(source) = &source {
            let training_infos = source.read_messages(model::TRAINING_INFO);
            builder.set_payloads(model::TRAINING_INFO, training_infos, |message| {
                self.tensors
                    .copy_message(MessageKind::TrainingInfo, &message?, 0)
            })?;
        } else {
            builder.add_integer(model::IR_VERSION, DEFAULT_IR_VERSION);
        }
        builder.finish()
    }

    fn encode_function(&mut self, definition: &Function) -> Result<EncodedBytes> {
        let source = parse_source(&definition.source)?;
        let source = source.as_ref();
        let body = &definition.body;
        let mut builder = MessageBuilder::new(source);
        builder.set_string(function::NAME, &definition.name)?;
        builder.set_string(function::DOMAIN, &definition.domain)?;
        builder.set_string(function::OVERLOAD, &definition.overload)?;
        builder.set_strings(function::INPUT, &list_names(&body.inputs))?;
        builder.set_strings(function::OUTPUT, &list_names(&body.outputs))?;
        builder.set_strings(function::ATTRIBUTE_NAME, &definition.attribute_names)?;
        let defaults = &definition.attribute_defaults;
        self.set_attributes(&mut builder, source, function::ATTRIBUTE_DEFAULT, defaults)?;
        let opsets = &definition.opsets;
        set_opsets(&mut builder, source, function::OPSET_IMPORT, opsets)?;
        builder.set_payloads(function::NODE, &body.nodes, |node| self.encode_node(node))?;
        builder.set_payloads(function::VALUE_INFO, &body.values, encode_value_info)?;
        builder.finish()
    }

    fn encode_graph(&mut self, definition: &GraphDef) -> Result<EncodedBytes> {
        let source = parse_source(&definition.source)?;
        let mut builder = MessageBuilder::new(source.as_ref());
        builder.set_payloads(graph::NODE, &definition.nodes, |node| {
            self.encode_node(node)
        })?;
        self.set_initializers(&mut builder, source.as_ref(), definition)?;
        builder.set_payloads(graph::INPUT, &definition.inputs, encode_value_info)?;
        builder.set_payloads(graph::OUTPUT, &definition.outputs, encode_value_info)?;
        builder.set_payloads(graph::VALUE_INFO, &definition.values, encode_value_info)?;
        builder.finish()
    }

    fn set_initializers(
        &mut self,
        builder: &mut MessageBuilder,
        source: Option<&Message>,
        definition: &GraphDef,
    ) -> Result<()> {
        let read_dense_name = |message: &Message| message.read_string(tensor::NAME);
        let dense_sources = index_by_name(source, graph::INITIALIZER, read_dense_name)?;
        let sparse_sources = index_by_name(source, graph::SPARSE_INITIALIZER, read_sparse_name)?;
        builder.remove_field(graph::INITIALIZER);
        builder.remove_field(graph::SPARSE_INITIALIZER);
        let mut copied_names = Vec::new();
        for initializer in &definition.initializers {
            let Initializer { name, ty, data } = initializer;
            if let Some(sparse) = sparse_sources.get(name)
                && self.has_same_values(sparse, initializer)?
            {
                copied_names.push(name);
                continue;
            }
            let dense = dense_sources.get(name);
            let encoded = self
                .tensors
                .encode_tensor(Some(name), ty, data.as_ref(), dense)?;
            builder.add_payload(graph::INITIALIZER, encoded);
        }
        for initializer in &definition.unsupported_initializers {
            copied_names.push(&initializer.name);
        }
        for name in copied_names {
            if let Some(sparse) = sparse_sources.get(name) {
                let kind = MessageKind::SparseTensor;
                let copy = self.tensors.copy_message(kind, sparse, 0)?;
                builder.add_payload(graph::SPARSE_INITIALIZER, copy);
            } else {
                let dense = require_source(dense_sources.get(name), "initializer", name)?;
                let copy = self.tensors.copy_message(MessageKind::Tensor, dense, 0)?;
                builder.add_payload(graph::INITIALIZER, copy);
            }
        }
        Ok(())
    }

    fn has_same_values(&mut self, sparse: &Message, initializer: &Initializer) -> Result<bool> {
        let original = self.tensors.source.decode_sparse_tensor(sparse);
        match (original, &initializer.data) {
            (Ok(original), Some(data)) => original.has_same_bytes(data),
            _ => Ok(false),
        }
    }

    fn encode_node(&mut self, definition: &Node) -> Result<EncodedBytes> {
        let source = parse_source(&definition.source)?;
        let source = source.as_ref();
        let mut builder = MessageBuilder::new(source);
        builder.set_strings(node::INPUT, &definition.inputs)?;
        builder.set_strings(node::OUTPUT, &definition.outputs)?;
        builder.set_string(node::NAME, &definition.name)?;
        builder.set_string(node::OP_TYPE, &definition.op_type)?;
        builder.set_string(node::DOMAIN, &definition.domain)?;
        // Models before IR version 10 do not have this field.
        if source.is_some() || !definition.overload.is_empty() {
            builder.set_string(node::OVERLOAD, &definition.overload)?;
        }
        let attributes = &definition.attributes;
        self.set_attributes(&mut builder, source, node::ATTRIBUTE, attributes)?;
        let source_metadata = source.map(|source| read_entries(source, node::METADATA));
        if source_metadata.transpose()?.as_ref() != Some(&definition.metadata) {
            builder.set_payloads(node::METADATA, &definition.metadata, encode_entry)?;
        }
        builder.finish()
    }

    fn set_attributes(
        &mut self,
        builder: &mut MessageBuilder,
        parent: Option<&Message>,
        number: u32,
        attributes: &[(String, Attribute)],
    ) -> Result<()> {
        let read_name = |message: &Message| message.read_string(attribute::NAME);
        let sources = index_by_name(parent, number, read_name)?;
        builder.set_payloads(number, attributes, |(name, value)| {
            self.encode_attribute(name, value, sources.get(name))
        })
    }

    fn encode_attribute(
        &mut self,
        name: &str,
        value: &Attribute,
        source: Option<&Message>,
    ) -> Result<EncodedBytes> {
        let mut builder = MessageBuilder::new(source);
        builder.set_string(attribute::NAME, name)?;
        let value_field = match value {
            Attribute::Other => {
                let source = require_source(source, "attribute", name)?;
                return self.tensors.copy_message(MessageKind::Attribute, source, 0);
            }
            // The attribute keeps the type that its source declares.
            Attribute::Reference(target) => {
                builder.set_string(attribute::REFERENCE, target)?;
                return builder.finish();
            }
            Attribute::Int(value) => {
                builder.add_integer(attribute::INT, *value);
                attribute::INT
            }
            Attribute::Float(value) => {
                builder.add_float(attribute::FLOAT, *value);
                attribute::FLOAT
            }
            Attribute::Text(value) => {
                builder.set_string(attribute::STRING, value)?;
                attribute::STRING
            }
            Attribute::Ints(values) => {
                builder.remove_field(attribute::INTS);
                for &value in values {
                    builder.add_integer(attribute::INTS, value);
                }
                attribute::INTS
            }
            Attribute::Floats(values) => {
                builder.remove_field(attribute::FLOATS);
                for &value in values {
                    builder.add_float(attribute::FLOATS, value);
                }
                attribute::FLOATS
            }
            Attribute::Texts(values) => {
                builder.set_strings(attribute::STRINGS, values)?;
                attribute::STRINGS
            }
            Attribute::Tensor(data) => {
                let original = source.map(|source| source.read_message(attribute::TENSOR));
                let original = original.transpose()?.flatten();
                let ty = data.get_type();
                let encoded =
                    self.tensors
                        .encode_tensor(None, &ty, Some(data), original.as_ref())?;
                builder.add_payload(attribute::TENSOR, encoded);
                attribute::TENSOR
            }
            Attribute::Graph(subgraph) => {
                builder.add_payload(attribute::GRAPH, self.encode_graph(subgraph)?);
                attribute::GRAPH
            }
        };
        builder.remove_field(attribute::REFERENCE);
        for (type_code, number) in (1..).zip(attribute::VALUE_FIELDS) {
            if number == value_field {
                builder.add_integer(attribute::TYPE, type_code);
            } else {
                builder.remove_field(number);
            }
        }
        builder.finish()
    }
}

fn parse_source(source: &SourceMessage) -> Result<Option<Message>> {
    source.0.as_ref().map(Message::parse).transpose()
}

fn require_source<'a>(source: Option<&'a Message>, kind: &str, name: &str) -> Result<&'a Message> {
    source.ok_or_else(|| {
        let name = quote(name);
        invalid!("the {kind} {name} has an unsupported type, and cannot be written")
    })
}

/// Parses the elements of the repeated field `number` of `parent`.
fn index_by_name(
    parent: Option<&Message>,
    number: u32,
    read_name: impl Fn(&Message) -> Result<String>,
) -> Result<HashMap<String, Message>> {
    let mut messages = HashMap::new();
    if let Some(parent) = parent {
        for message in parent.read_messages(number) {
            let message = message?;
            messages.insert(read_name(&message)?, message);
        }
    }
    Ok(messages)
}

fn list_names(values: &[ValueInfo]) -> Vec<String> {
    values.iter().map(|value| value.name.clone()).collect()
}

fn set_opsets(
    builder: &mut MessageBuilder,
    source: Option<&Message>,
    number: u32,
    opsets: &BTreeMap<String, i64>,
) -> Result<()> {
    if let Some(source) = source
        && read_opsets(source, number)? == *opsets
    {
        return Ok(());
    }
    builder.set_payloads(number, opsets, |(domain, &version)| {
        let mut import = MessageBuilder::default();
        import.add_string(opset::DOMAIN, domain);
        import.add_integer(opset::VERSION, version);
        import.finish()
    })
}
