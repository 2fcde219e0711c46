//! The files of the demo bundles, embedded in the binary.

#[derive(Clone, Copy)]
pub enum Demo {
    /// A small classifier that trains on three IPUs.
    Training,
    /// An F16 model in which an overflow leads to a NaN.
    Overflow,
    /// A regression whose loss spikes once, at one bad row of its data.
    Spike,
}

pub struct EmbeddedFile {
    pub name: &'static str,
    pub bytes: &'static [u8],
}

macro_rules! embed_file {
    ($directory:literal, $name:literal) => {
        EmbeddedFile {
            name: $name,
            bytes: include_bytes!(concat!("../../../assets/", $directory, "/", $name)),
        }
    };
}

macro_rules! embed_bundle {
    ($directory:literal) => {
        &[
            embed_file!($directory, "model.onnx"),
            embed_file!($directory, "dataset.bin"),
            embed_file!($directory, "weights.bin"),
            embed_file!($directory, "executable.bin"),
        ]
    };
}

impl Demo {
    pub fn get_files(self) -> &'static [EmbeddedFile] {
        match self {
            Self::Training => embed_bundle!("demo"),
            Self::Overflow => embed_bundle!("demo-nan"),
            Self::Spike => embed_bundle!("demo-spike"),
        }
    }

    pub fn get_default_iteration_count(self) -> u64 {
        match self {
            Self::Training => 200,
            Self::Overflow => 12,
            Self::Spike => 60,
        }
    }
}
