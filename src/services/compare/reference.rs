//! Supplies the expected values: from a run that advances on demand, or from a file.

use std::collections::{BTreeMap, HashMap};

use super::stepped_run::{Site, Step, SteppedRun};
use super::tensor_dump::TensorDump;
use crate::base::error::{Context, Result};
use crate::base::ids::{OpId, TensorId};
use crate::tensor::{Array, Dtype, Shape};

/// Identifies a value of the reference.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Port {
    Input(OpId, usize),
    Output(Site, usize),
    /// A weight or a constant that no op updates. It is read without advancing the run.
    Stored(TensorId),
    /// The tensor with this index in a [`TensorDump`].
    Dumped(usize),
}

pub enum Reference<'a> {
    Run(Box<ReferenceRun>),
    Dump(&'a TensorDump),
}

struct BufferedValue {
    value: Array,
    remaining_read_count: usize,
}

/// A run, with the values that it has computed and the actual side has not read yet.
pub struct ReferenceRun {
    run: SteppedRun,
    /// How often each port is read per feed element.
    read_counts: HashMap<Port, usize>,
    /// By feed element.
    buffer: BTreeMap<usize, HashMap<Port, BufferedValue>>,
}

impl Reference<'_> {
    /// `ports` has each port once for every time that it is read per feed element.
    pub fn from_run(run: SteppedRun, ports: impl IntoIterator<Item = Port>) -> Self {
        let mut read_counts = HashMap::new();
        for port in ports {
            *read_counts.entry(port).or_default() += 1;
        }
        Self::Run(Box::new(ReferenceRun {
            run,
            read_counts,
            buffer: BTreeMap::new(),
        }))
    }

    /// Returns `None` if the reference has no value for `element`. `shape` is the actual side's.
    pub fn read_value(
        &mut self,
        port: Port,
        element: usize,
        shape: &Shape,
    ) -> Result<Option<Array>> {
        match (self, port) {
            (Self::Dump(dump), Port::Dumped(index)) => dump.load_element(index, element, shape),
            (Self::Run(run), Port::Input(op_id, _)) => {
                run.read_value(Site::Op(op_id), port, element)
            }
            (Self::Run(run), Port::Output(site, _)) => run.read_value(site, port, element),
            (Self::Run(reference), Port::Stored(tensor_id)) => {
                reference.run.load_stored_tensor(tensor_id)
            }
            _ => Ok(None),
        }
    }

    pub fn has_dtype(&self, dtype: Dtype) -> bool {
        match self {
            Self::Run(reference) => reference.run.has_dtype(dtype),
            Self::Dump(dump) => dump.tensors.iter().any(|data| data.tensor.dtype == dtype),
        }
    }

    /// Drops the unread values of the feed elements before `element`.
    pub fn release_before(&mut self, element: usize) {
        if let Self::Run(run) = self {
            run.buffer.retain(|&key, _| key >= element);
        }
    }
}

impl ReferenceRun {
    fn read_value(&mut self, site: Site, port: Port, element: usize) -> Result<Option<Array>> {
        loop {
            if let Some(value) = self.take_buffered_value(port, element) {
                return Ok(Some(value));
            }
            if self.run.has_passed(site, element) {
                return Ok(None);
            }
            match self.run.run_step().with_context(|| "B")? {
                Some(step) => self.buffer_step(step),
                None => return Ok(None),
            }
        }
    }

    fn take_buffered_value(&mut self, port: Port, element: usize) -> Option<Array> {
        let values = self.buffer.get_mut(&element)?;
        let buffered = values.get_mut(&port)?;
        buffered.remaining_read_count -= 1;
        if buffered.remaining_read_count > 0 {
            return Some(buffered.value.clone());
        }
        Some(values.remove(&port)?.value)
    }

    fn buffer_step(&mut self, step: Step) {
        for operands in step.replicas {
            if let Site::Op(op_id) = step.site {
                for (index, value) in operands.inputs.into_iter().enumerate() {
                    self.buffer_value(Port::Input(op_id, index), operands.element, value);
                }
            }
            for (index, value) in operands.outputs.into_iter().enumerate() {
                self.buffer_value(Port::Output(step.site, index), operands.element, value);
            }
        }
    }

    fn buffer_value(&mut self, port: Port, element: usize, value: Option<Array>) {
        if let Some(value) = value
            && let Some(&remaining_read_count) = self.read_counts.get(&port)
        {
            let buffered = BufferedValue {
                value,
                remaining_read_count,
            };
            self.buffer
                .entry(element)
                .or_default()
                .insert(port, buffered);
        }
    }
}
