//! Ranks the catalog's items against a query. This runs in a background job.

use std::cmp::Reverse;

use super::item::{Catalog, Item, ItemKind};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::tui::filter::NameMatcher;

/// Bounds the memory of the results that the job cache keeps, one per query.
const MAX_LISTED_MATCHES: usize = 5000;

#[derive(Clone, Default, Hash)]
pub struct Query {
    pub text: String,
    /// `None` lists every kind.
    pub kind: Option<ItemKind>,
}

#[derive(Default)]
pub struct Matches {
    pub query: Query,
    /// The best matches of the query's kind, the best first.
    pub items: Vec<Item>,
    /// Counts the matches of every kind, in the order of [`ItemKind::ALL`].
    counts: [usize; ItemKind::ALL.len()],
}

impl Matches {
    /// `None` counts all kinds.
    pub fn count_matches(&self, kind: Option<ItemKind>) -> usize {
        match kind {
            Some(kind) => self.counts[kind as usize],
            None => self.counts.iter().sum(),
        }
    }
}

/// A greater rank is a better match.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_exact: bool,
    score: u32,
    name_length: Reverse<usize>,
}

struct RankedItem {
    item: Item,
    rank: Rank,
}

/// An empty query lists the items in the catalog's order.
pub fn find_matches(catalog: &Catalog, query: Query, progress: &Progress) -> Result<Matches> {
    let pattern = query.text.trim();
    let mut matcher = NameMatcher::from_query(pattern)?;
    let mut counts = [0; ItemKind::ALL.len()];
    let mut ranked_items = Vec::new();
    for item in catalog.iter_items() {
        progress.check_cancelled()?;
        let label = catalog.create_label(item);
        let Some(score) = matcher.score_name(&label.text) else {
            continue;
        };
        counts[item.kind() as usize] += 1;
        if query.kind.is_none_or(|kind| kind == item.kind()) {
            let (name, alias) = label.text.split_at(label.name_length);
            let is_exact_handle = item.kind() == ItemKind::Stream && alias.trim_start() == pattern;
            let rank = Rank {
                is_exact: name == pattern || is_exact_handle,
                score,
                name_length: Reverse(label.name_length),
            };
            ranked_items.push(RankedItem { item, rank });
        }
    }
    if !pattern.is_empty() {
        ranked_items.sort_by_key(|ranked| Reverse(ranked.rank));
    }
    ranked_items.truncate(MAX_LISTED_MATCHES);
    Ok(Matches {
        items: ranked_items.iter().map(|ranked| ranked.item).collect(),
        query,
        counts,
    })
}
