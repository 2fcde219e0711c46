//! The sources of a tensor's bytes: memory, an input file, or scratch space.

mod concatenated;
mod input_file;
mod lazy;
mod positioned_io;
mod region;
mod spool;
mod spool_file;

pub use input_file::{FileVersion, InputFile};
pub use lazy::LazyStorage;
pub use region::{Region, RegionReader, Storage, StridedSource, ZeroStorage};
pub use spool::Spool;
