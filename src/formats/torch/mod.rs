//! Reads the files of `torch.save`. Their pickles are parsed as data, and never executed.

mod definition;
mod dtypes;
mod legacy;
mod numpy;
mod pickle;
mod storages;
mod tensors;
mod traversal;
mod unpickler;
mod zipped;

pub(super) use definition::FORMAT;
