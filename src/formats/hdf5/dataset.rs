//! Converts a dataset to a lazy tensor.

use std::sync::Arc;

use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::dataspace::DataspaceType;
use hdf5_reader::messages::layout::DataLayout;
use hdf5_reader::{Dataset, Hdf5File};

use super::datatype::read_element_type;
use super::error::convert_error;
use crate::base::error::{Result, ensure, unsupported};
use crate::tensor::storage::{LazyStorage, Region, Spool};
use crate::tensor::{Shape, Tensor, TensorType, check_allocation};

/// `region` contains `file`. A contiguous dataset is a view of it; any other is decoded by its
/// first read.
pub fn view_dataset(file: &Hdf5File, region: &Region, dataset: Dataset) -> Result<Tensor> {
    let element_type = read_element_type(&dataset)?;
    let ty = TensorType::new(element_type.dtype, Shape::new(dataset.shape())?);
    let size = ty.count_bytes();
    let bytes = match find_contiguous_address(file, &dataset)? {
        Some(address) => {
            let offset = address.saturating_add(file.superblock().base_address);
            region.get_subregion(offset, size)
        }
        None => Region {
            storage: Arc::new(LazyStorage::new(None, move || {
                decode_values(&dataset, size)
            })),
            start: 0,
            len: size,
        },
    };
    ensure!(
        bytes.len == size,
        "{ty} takes {size} bytes, but the file ends after {}",
        bytes.len
    );
    let tensor = bytes.to_tensor(ty.dtype, ty.shape);
    if element_type.is_big_endian {
        return Ok(tensor.view_as_big_endian());
    }
    Ok(tensor)
}

/// Returns `None` for chunked or compact storage, and if no values were written.
fn find_contiguous_address(file: &Hdf5File, dataset: &Dataset) -> Result<Option<u64>> {
    let header = file
        .get_or_parse_header(dataset.address())
        .map_err(convert_error)?;
    let offset_size = file.superblock().offset_size;
    let mut contiguous_address = None;
    for message in &header.messages {
        match message {
            HdfMessage::ExternalFiles(_) => {
                return Err(unsupported!("values in external files are not supported"));
            }
            HdfMessage::Dataspace(space) if space.dataspace_type == DataspaceType::Null => {
                return Err(unsupported!("the dataset has no shape and no values"));
            }
            HdfMessage::DataLayout(message) => {
                if let DataLayout::Contiguous { address, .. } = message.layout
                    && !hdf5_reader::io::Cursor::is_undefined_offset(address, offset_size)
                {
                    contiguous_address = Some(address);
                }
            }
            _ => {}
        }
    }
    Ok(contiguous_address)
}

fn decode_values(dataset: &Dataset, size: u64) -> Result<Spool> {
    check_allocation(size)?;
    let mut bytes = vec![0; size as usize];
    dataset
        .read_raw_bytes_into(&mut bytes)
        .map_err(convert_error)?;
    Spool::from_bytes(&bytes)
}
