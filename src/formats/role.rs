//! The role of a tensor or stream.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The purpose of a tensor. The variants are in the order of the container's role codes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    NotSet,
    Parameter,
    ParameterOut,
    InputData,
    OutputData,
    Infeed,
    Outfeed,
}

impl Role {
    pub const ALL: [Self; 7] = [
        Self::NotSet,
        Self::Parameter,
        Self::ParameterOut,
        Self::InputData,
        Self::OutputData,
        Self::Infeed,
        Self::Outfeed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NotSet => "not_set",
            Self::Parameter => "parameter",
            Self::ParameterOut => "parameter_out",
            Self::InputData => "input_data",
            Self::OutputData => "output_data",
            Self::Infeed => "infeed",
            Self::Outfeed => "outfeed",
        }
    }

    /// Whether data with this role may be bound to a stream with `stream_role`. The results of one
    /// run can be the inputs of the next.
    pub fn can_supply(self, stream_role: Self) -> bool {
        self == stream_role
            || matches!(
                (self, stream_role),
                (Self::ParameterOut, Self::Parameter)
                    | (Self::OutputData, Self::InputData)
                    | (Self::Outfeed, Self::Infeed)
            )
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
