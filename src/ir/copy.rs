//! The op that copies tensors from any number of IPUs to one.

use std::collections::BTreeMap;
use std::fmt;

use crate::base::error::{Result, ensure, invalid};
use crate::base::text::quote;

/// An IPU of one replica, counted from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Ipu(pub usize);

impl fmt::Display for Ipu {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Debug, PartialEq)]
struct CopyInput {
    index: usize,
    tensor: String,
    source: Ipu,
}

/// A copy between IPUs. Output `i` is input `i`, on the destination.
#[derive(Clone, Debug, PartialEq)]
pub struct IpuCopy {
    /// The IPU of all outputs.
    pub destination: Ipu,
    /// In the order in which they were connected.
    inputs: Vec<CopyInput>,
    pub(crate) is_optimizer_copy: bool,
}

impl IpuCopy {
    /// A copy with no inputs.
    pub fn new(destination: Ipu) -> Self {
        Self {
            destination,
            inputs: Vec::new(),
            is_optimizer_copy: false,
        }
    }

    /// Whether the inputs are settings of the optimizer, such as its learning rate. Such a copy
    /// runs when the host sends them, and belongs to no pipeline stage.
    pub fn copies_optimizer_tensors(&self) -> bool {
        self.is_optimizer_copy
    }

    /// Connects input `index`. Fails if the index or the tensor is already connected.
    pub fn connect(&mut self, index: usize, tensor: &str, source: Ipu) -> Result<()> {
        ensure!(
            self.inputs.iter().all(|input| input.tensor != tensor),
            "{} is already an input of this copy",
            quote(tensor)
        );
        ensure!(
            self.inputs.iter().all(|input| input.index != index),
            "input {index} of this copy is already connected"
        );
        self.inputs.push(CopyInput {
            index,
            tensor: tensor.into(),
            source,
        });
        Ok(())
    }

    /// Removes an input, and returns its index. The other inputs keep their indices.
    pub fn disconnect(&mut self, tensor: &str) -> Result<usize> {
        let position = self.find_position(tensor)?;
        Ok(self.inputs.remove(position).index)
    }

    fn find_position(&self, tensor: &str) -> Result<usize> {
        let position = self.inputs.iter().position(|input| input.tensor == tensor);
        position.ok_or_else(|| invalid!("{} is not an input of this copy", quote(tensor)))
    }

    /// Returns the IPU from which `tensor` is copied.
    pub fn source_of(&self, tensor: &str) -> Result<Ipu> {
        Ok(self.inputs[self.find_position(tensor)?].source)
    }

    /// Returns the tensors that come from each IPU, in the order in which they were connected.
    pub fn tensors_by_source(&self) -> BTreeMap<Ipu, Vec<&str>> {
        let mut tensors: BTreeMap<Ipu, Vec<&str>> = BTreeMap::new();
        for input in &self.inputs {
            tensors.entry(input.source).or_default().push(&input.tensor);
        }
        tensors
    }

    /// Returns the lowest and the highest source. Fails if there are no inputs.
    pub fn source_range(&self) -> Result<(Ipu, Ipu)> {
        let sources = self.inputs.iter().map(|input| input.source);
        let range = sources.clone().min().zip(sources.max());
        range.ok_or_else(|| invalid!("this copy has no inputs"))
    }

    /// Returns the source that all inputs share. Fails if they have none in common.
    pub fn single_source(&self) -> Result<Ipu> {
        let (min, max) = self.source_range()?;
        ensure!(min == max, "the copy {self} has more than one source");
        Ok(min)
    }
}

/// Formats as `[ 1 0 0 ] --> [ 2 ]`: one source per input, ordered by tensor name.
impl fmt::Display for IpuCopy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut inputs: Vec<&CopyInput> = self.inputs.iter().collect();
        inputs.sort_by_key(|input| &input.tensor);
        formatter.write_str("[ ")?;
        for input in inputs {
            write!(formatter, "{} ", input.source)?;
        }
        write!(formatter, "] --> [ {} ]", self.destination)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copy_tracks_the_source_of_each_input() {
        let mut copy = IpuCopy::new(Ipu(2));
        assert!(copy.source_range().is_err() && copy.single_source().is_err());
        for (index, (name, source)) in [("c", 0), ("a", 1), ("b", 0)].into_iter().enumerate() {
            copy.connect(index, name, Ipu(source)).unwrap();
        }
        assert_eq!(copy.to_string(), "[ 1 0 0 ] --> [ 2 ]");
        assert_eq!(copy.source_range().unwrap(), (Ipu(0), Ipu(1)));
        assert_eq!(copy.tensors_by_source()[&Ipu(0)], ["c", "b"]);
        assert!(
            copy.single_source()
                .unwrap_err()
                .to_string()
                .contains("[ 1 0 0 ] --> [ 2 ]")
        );
        assert!(copy.connect(3, "a", Ipu(0)).is_err());

        assert_eq!(copy.disconnect("a").unwrap(), 1);
        assert!(copy.source_of("a").is_err() && !copy.tensors_by_source().contains_key(&Ipu(1)));
        assert_eq!(copy.single_source().unwrap(), Ipu(0));
        assert_eq!(copy.disconnect("b").unwrap(), 2);
    }
}
