//! Finds the tensors in a pickle, and names each by the keys and indices that lead to it.

use std::collections::HashSet;

use super::pickle::{Item, Object, Pickle, Value, ValueId};
use super::storages::StorageTable;
use super::tensors::TensorDecoder;
use crate::base::error::{Result, ensure};
use crate::formats::context::ReadContext;
use crate::formats::failure::UnreadTensors;
use crate::formats::object::{NamedTensor, validate_object_count};

const MAX_DEPTH: usize = 200;
/// A value is visited once for each path to it, of which there can be exponentially many.
const MAX_VISIT_COUNT: usize = 20_000_000;
const MAX_NAME_SIZE: usize = 1024;
/// These attributes of an `nn.Module` are omitted from names, as in its `state_dict()`.
const MODULE_ATTRIBUTES: [&str; 3] = ["_modules", "_parameters", "_buffers"];

/// One part of a tensor's name.
#[derive(Clone, Copy)]
enum Segment {
    Index(usize),
    /// A key that is neither a string nor a number is replaced by the index of its item.
    Key {
        key: ValueId,
        index: usize,
    },
}

/// Adds the tensors of `pickle` to `context`, or to `unread`. Their names start with `prefix`.
pub fn collect_tensors(
    pickle: &Pickle,
    storages: &StorageTable,
    prefix: Option<&str>,
    context: &mut ReadContext,
    unread: &mut UnreadTensors,
) -> Result<()> {
    let mut traversal = Traversal {
        pickle,
        decoder: TensorDecoder { pickle, storages },
        prefix,
        context,
        unread,
        segments: Vec::new(),
        ancestors: Vec::new(),
        names: HashSet::new(),
        tensor_count: 0,
        visit_count: 0,
    };
    traversal.visit_value(pickle.root, None)
}

struct Traversal<'a> {
    pickle: &'a Pickle,
    decoder: TensorDecoder<'a>,
    prefix: Option<&'a str>,
    context: &'a mut ReadContext,
    unread: &'a mut UnreadTensors,
    segments: Vec<Segment>,
    ancestors: Vec<ValueId>,
    names: HashSet<String>,
    tensor_count: usize,
    visit_count: usize,
}

impl Traversal<'_> {
    fn visit_value(&mut self, id: ValueId, segment: Option<Segment>) -> Result<()> {
        self.visit_count += 1;
        ensure!(
            self.visit_count <= MAX_VISIT_COUNT,
            "the pickle expands to more than the limit of {MAX_VISIT_COUNT} values"
        );
        let may_have_tensors = matches!(
            self.pickle[id],
            Value::Sequence(_) | Value::Object(_) | Value::PersistentId(_)
        );
        if !may_have_tensors || self.ancestors.contains(&id) {
            return Ok(());
        }
        ensure!(
            self.ancestors.len() < MAX_DEPTH,
            "the pickle's values are nested more than {MAX_DEPTH} deep"
        );
        let segment_count = self.segments.len();
        self.segments.extend(segment);
        self.ancestors.push(id);
        self.visit_contents(id)?;
        self.ancestors.pop();
        self.segments.truncate(segment_count);
        Ok(())
    }

    fn visit_contents(&mut self, id: ValueId) -> Result<()> {
        if let Some(decoded) = self.decoder.decode_value(id) {
            return self.add_tensor(decoded);
        }
        let pickle = self.pickle;
        match &pickle[id] {
            Value::Sequence(elements) => self.visit_elements(elements),
            Value::Object(object) => self.visit_object(object),
            _ => Ok(()),
        }
    }

    fn visit_elements(&mut self, elements: &[ValueId]) -> Result<()> {
        for (index, &element) in elements.iter().enumerate() {
            self.visit_value(element, Some(Segment::Index(index)))?;
        }
        Ok(())
    }

    fn visit_object(&mut self, object: &Object) -> Result<()> {
        let pickle = self.pickle;
        match (pickle.get_callable_name(object), &object.arguments[..]) {
            (Some("collections.OrderedDict"), &[pairs]) => self.visit_pairs(pairs)?,
            // A constructor of a set, or TorchScript's wrapper of a typed container.
            (Some("builtins.set" | "__builtin__.set"), &[contents])
            | (Some("torch.jit._pickle.build_tensorlist"), &[contents])
            | (Some("torch.jit._pickle.restore_type_tag"), &[contents, _]) => {
                self.visit_value(contents, None)?;
            }
            (_, arguments) => self.visit_elements(arguments)?,
        }
        self.visit_elements(&object.elements)?;
        for (index, &item) in object.items.iter().enumerate() {
            self.visit_item(item, index)?;
        }
        match object.state {
            Some(state) => self.visit_value(state, None),
            None => Ok(()),
        }
    }

    /// Python 2 passes the items of an `OrderedDict` as a list of pairs.
    fn visit_pairs(&mut self, pairs: ValueId) -> Result<()> {
        let pickle = self.pickle;
        let Some(elements) = pickle[pairs].as_sequence() else {
            return self.visit_value(pairs, None);
        };
        for (index, &pair) in elements.iter().enumerate() {
            match pickle[pair].as_sequence() {
                Some(&[key, value]) => self.visit_item(Item { key, value }, index)?,
                _ => self.visit_value(pair, Some(Segment::Index(index)))?,
            }
        }
        Ok(())
    }

    fn visit_item(&mut self, Item { key, value }: Item, index: usize) -> Result<()> {
        let key_text = self.pickle[key].as_text().unwrap_or_default();
        let segment = Segment::Key { key, index };
        let is_omitted = MODULE_ATTRIBUTES.contains(&key_text);
        self.visit_value(value, (!is_omitted).then_some(segment))
    }

    fn add_tensor(&mut self, decoded: Result<NamedTensor>) -> Result<()> {
        self.tensor_count += 1;
        validate_object_count(self.tensor_count)?;
        let name = self.format_name()?;
        match decoded {
            Ok(tensor) if self.names.insert(name.clone()) => {
                self.context.add_tensor(NamedTensor { name, ..tensor });
            }
            Ok(_) => self
                .unread
                .add(&name, "an earlier tensor has the same name"),
            Err(error) => self.unread.add(&name, error),
        }
        Ok(())
    }

    fn format_name(&self) -> Result<String> {
        let mut parts = Vec::from_iter(self.prefix.map(str::to_owned));
        for &segment in &self.segments {
            parts.push(match segment {
                Segment::Index(index) => index.to_string(),
                Segment::Key { key, index } => {
                    let text = self.pickle[key].format_scalar();
                    text.unwrap_or_else(|| index.to_string())
                }
            });
        }
        if parts.is_empty() {
            return Ok(self.context.get_file_stem());
        }
        let name = parts.join(".");
        ensure!(
            name.len() <= MAX_NAME_SIZE,
            "the name of a tensor is over the limit of {MAX_NAME_SIZE} bytes"
        );
        Ok(name)
    }
}
