//! The IPU generations. Some figures are unchecked, so each can be overridden.

use std::str::FromStr;

use serde::Serialize;

use crate::base::error::{Error, Result, ensure, invalid};
use crate::base::text::quote;

const MAX_TILES: usize = 1 << 16;

/// An IPU generation. The default is the Mk2.
///
/// ```
/// let target: ipuscope::Target = "mk1".parse()?;
/// assert_eq!(target.tiles, 1216);
/// # Ok::<(), ipuscope::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Target {
    /// Such as `Mk2 GC200`.
    pub name: &'static str,
    /// The number of tiles of one IPU.
    pub tiles: usize,
    /// The memory of one tile.
    pub tile_bytes: u64,
    /// The clock frequency of the tiles.
    pub clock_hz: f64,
}

pub const TARGETS: [Target; 4] = [
    Target {
        name: "Mk1 GC2",
        tiles: 1216,
        tile_bytes: 262_144,
        clock_hz: 1.6e9,
    },
    Target {
        name: "Mk2 GC200",
        tiles: 1472,
        tile_bytes: 638_976,
        clock_hz: 1.33e9,
    },
    Target {
        name: "Bow",
        tiles: 1472,
        tile_bytes: 638_976,
        clock_hz: 1.85e9,
    },
    Target {
        name: "C600",
        tiles: 1472,
        tile_bytes: 638_976,
        clock_hz: 1.5e9,
    },
];

impl Default for Target {
    fn default() -> Self {
        TARGETS[1]
    }
}

impl Target {
    /// Overrides the figures that are given.
    pub fn with_overrides(
        self,
        tiles: Option<usize>,
        tile_bytes: Option<u64>,
        clock_ghz: Option<f64>,
    ) -> Result<Self> {
        let target = Self {
            tiles: tiles.unwrap_or(self.tiles),
            tile_bytes: tile_bytes.unwrap_or(self.tile_bytes),
            clock_hz: clock_ghz.map_or(self.clock_hz, |ghz| ghz * 1e9),
            ..self
        };
        ensure!(
            (1..=MAX_TILES).contains(&target.tiles),
            "the number of tiles must be from 1 to {MAX_TILES}"
        );
        ensure!(
            target.tile_bytes > 0 && target.clock_hz.is_normal() && target.clock_hz > 0.0,
            "the bytes per tile and the clock frequency must be above 0"
        );
        Ok(target)
    }
}

fn split_words(name: &str) -> Vec<String> {
    name.to_lowercase()
        .split([' ', '-', '_'])
        .map(String::from)
        .collect()
}

/// Accepts any of the words of a name, such as `mk2` or `gc200`.
impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let requested_words = split_words(text);
        let target = TARGETS.into_iter().find(|target| {
            let name_words = split_words(target.name);
            requested_words.iter().all(|word| name_words.contains(word))
        });
        target.ok_or_else(|| {
            invalid!(
                "{} is not a target. The targets are mk1 (gc2), mk2 (gc200), bow and c600",
                quote(text)
            )
        })
    }
}
