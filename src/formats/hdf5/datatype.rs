//! Finds the dtype of a dataset.

use hdf5_reader::{ByteOrder, Dataset, Datatype};

use super::error::convert_error;
use crate::base::error::{Result, unsupported};
use crate::tensor::Dtype;

/// The size of the class, the flags and the element size, with which each datatype message starts.
const HEADER_SIZE: usize = 8;
/// Among the flags of a float type.
const VAX_ORDER_FLAG: u8 = 0x40;

/// The properties of each float type, as they are stored: the bit offset and the precision (2 bytes
/// each), the position and size of the exponent and of the mantissa, and the bias (4 bytes).
const FLOAT_PROPERTIES: [(Dtype, [u8; 12]); 4] = [
    (Dtype::F64, [0, 0, 64, 0, 52, 11, 0, 52, 255, 3, 0, 0]),
    (Dtype::F32, [0, 0, 32, 0, 23, 8, 0, 23, 127, 0, 0, 0]),
    (Dtype::F16, [0, 0, 16, 0, 10, 5, 0, 10, 15, 0, 0, 0]),
    (Dtype::BF16, [0, 0, 16, 0, 7, 8, 0, 7, 127, 0, 0, 0]),
];
const SIGNED_DTYPES: [Dtype; 4] = [Dtype::S8, Dtype::S16, Dtype::S32, Dtype::S64];
const UNSIGNED_DTYPES: [Dtype; 4] = [Dtype::U8, Dtype::U16, Dtype::U32, Dtype::U64];

pub struct ElementType {
    pub dtype: Dtype,
    pub is_big_endian: bool,
}

pub fn read_element_type(dataset: &Dataset) -> Result<ElementType> {
    // `Datatype` omits the bit layout, which distinguishes F16 from BF16.
    let message = dataset.raw_datatype().map_err(convert_error)?;
    let datatype = dataset.dtype();
    let element_type = match datatype {
        Datatype::Enum { base, members } => {
            // The message of the base type follows the header.
            let base_type = find_number_type(base, message.get(HEADER_SIZE..).unwrap_or_default());
            let is_bool = members.len() == 2
                && members.iter().all(|member| {
                    matches!(
                        (&member.name[..], &member.value[..]),
                        ("FALSE", [0]) | ("TRUE", [1])
                    )
                });
            base_type.map(|base_type| ElementType {
                dtype: if is_bool {
                    Dtype::Bool
                } else {
                    base_type.dtype
                },
                ..base_type
            })
        }
        Datatype::Opaque { size: 2, .. } if is_keras_bfloat16(dataset) => Some(ElementType {
            dtype: Dtype::BF16,
            is_big_endian: false,
        }),
        _ => find_number_type(datatype, &message),
    };
    element_type.ok_or_else(|| unsupported!("{} are not supported", describe_values(datatype)))
}

/// Keras stores BF16 as an opaque type, and names it in an attribute.
fn is_keras_bfloat16(dataset: &Dataset) -> bool {
    let attribute = dataset.attribute("dtype");
    let name = attribute.and_then(|attribute| attribute.read_string());
    name.is_ok_and(|name| name == "bfloat16")
}

/// `message` is the encoding of `datatype`.
fn find_number_type(datatype: &Datatype, message: &[u8]) -> Option<ElementType> {
    let properties = message.get(HEADER_SIZE..)?;
    let (dtype, byte_order) = match *datatype {
        Datatype::FloatingPoint { size, byte_order } if message[1] & VAX_ORDER_FLAG == 0 => {
            let (dtype, _) = FLOAT_PROPERTIES.into_iter().find(|(dtype, expected)| {
                dtype.size() == usize::from(size) && properties.starts_with(expected)
            })?;
            (dtype, byte_order)
        }
        Datatype::FixedPoint {
            size,
            signed,
            byte_order,
        } => {
            let dtypes = if signed {
                SIGNED_DTYPES
            } else {
                UNSIGNED_DTYPES
            };
            let dtype = dtypes
                .into_iter()
                .find(|dtype| dtype.size() == usize::from(size))?;
            let has_full_precision = properties.starts_with(&[0, 0, 8 * size, 0]);
            has_full_precision.then_some((dtype, byte_order))?
        }
        _ => return None,
    };
    Some(ElementType {
        dtype,
        is_big_endian: byte_order == ByteOrder::BigEndian,
    })
}

fn describe_values(datatype: &Datatype) -> &'static str {
    match datatype {
        Datatype::FixedPoint { .. } | Datatype::FloatingPoint { .. } | Datatype::Enum { .. } => {
            "numbers with this bit layout"
        }
        Datatype::String { .. } | Datatype::VarLen { .. } => "strings and variable-length values",
        Datatype::Compound { .. } => "records and complex numbers",
        _ => "opaque values, arrays, bit fields and references",
    }
}
