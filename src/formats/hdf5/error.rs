//! Converts the errors of the HDF5 library.

use crate::base::error::{Error, invalid};
use crate::base::text;

pub fn convert_error(error: hdf5_reader::error::Error) -> Error {
    invalid!("unreadable HDF5 data: {}", text::escape(&error.to_string()))
}
