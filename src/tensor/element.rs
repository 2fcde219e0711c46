//! The Rust types that represent values in memory: `f32`, `f64` and `i64`.

use super::buffer_pool::{recycle_buffer, take_buffer};

/// The values of an array.
#[derive(Clone, Debug)]
pub enum ArrayData {
    F32(Vec<f32>),
    F64(Vec<f64>),
    I64(Vec<i64>),
}

impl Drop for ArrayData {
    fn drop(&mut self) {
        if let Self::F32(values) = self {
            recycle_buffer(values);
        }
    }
}

/// A type that represents the values of some dtypes in memory. Conversions follow `as`.
pub trait Element: bytemuck::Pod + Default + PartialOrd + Send + Sync + 'static {
    fn from_f64(value: f64) -> Self;
    fn from_i64(value: i64) -> Self;
    fn from_u64(value: u64) -> Self;
    fn to_f64(self) -> f64;
    fn wrap_values(values: Vec<Self>) -> ArrayData;

    /// Returns the values of `data`, if they have this type.
    fn downcast_values(data: &ArrayData) -> Option<&[Self]>;

    /// Returns a freed buffer of `length` arbitrary values, if one is available.
    fn take_pooled_buffer(_length: usize) -> Option<Vec<Self>> {
        None
    }
}

/// Defines the methods that are alike for all elements, given the variant of [`ArrayData`].
macro_rules! define_conversions {
    ($variant:ident) => {
        #[inline(always)]
        fn from_f64(value: f64) -> Self {
            value as Self
        }

        #[inline(always)]
        fn from_i64(value: i64) -> Self {
            value as Self
        }

        #[inline(always)]
        fn from_u64(value: u64) -> Self {
            value as Self
        }

        #[inline(always)]
        fn to_f64(self) -> f64 {
            self as f64
        }

        fn wrap_values(values: Vec<Self>) -> ArrayData {
            ArrayData::$variant(values)
        }

        fn downcast_values(data: &ArrayData) -> Option<&[Self]> {
            match data {
                ArrayData::$variant(values) => Some(values),
                _ => None,
            }
        }
    };
}

impl Element for f32 {
    define_conversions!(F32);

    fn take_pooled_buffer(length: usize) -> Option<Vec<f32>> {
        take_buffer(length)
    }
}

impl Element for f64 {
    define_conversions!(F64);
}

impl Element for i64 {
    define_conversions!(I64);
}
