//! Lazy views of a tensor: slices, other dtypes, other byte orders and other axis orders.

mod big_endian;
mod column_major;
mod converted;
mod packed;
mod rounded;
mod sliced;
mod sparse;
mod unavailable;
mod with_strides;
