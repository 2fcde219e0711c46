//! Reads the datasets of HDF5 files, such as the weights that Keras saves.

mod dataset;
mod datatype;
mod definition;
mod error;
mod file;
mod lzf;

pub(super) use definition::{FORMAT, KERAS_FORMAT};
