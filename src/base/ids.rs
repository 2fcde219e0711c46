//! Typed indices, so that an index into one table cannot be used for another.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

/// A table that only `I` can index.
pub type IdVec<I, T> = typed_index_collections::TiVec<I, T>;

/// Consecutive ids, and an iterator over them. A `Range` of ids cannot be iterated.
#[derive(Clone, Debug, PartialEq)]
pub struct IdRange<I> {
    indices: Range<usize>,
    id_type: PhantomData<I>,
}

impl<I: Into<usize>> IdRange<I> {
    /// `end` is excluded.
    pub fn new(start: I, end: I) -> Self {
        Self {
            indices: start.into()..end.into(),
            id_type: PhantomData,
        }
    }
}

impl<I: From<usize>> IdRange<I> {
    /// The first id, if the range is not empty.
    pub fn start(&self) -> I {
        I::from(self.indices.start)
    }
}

impl<I: From<usize>> Iterator for IdRange<I> {
    type Item = I;

    fn next(&mut self) -> Option<I> {
        self.indices.next().map(I::from)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indices.size_hint()
    }
}

impl<I: From<usize>> DoubleEndedIterator for IdRange<I> {
    fn next_back(&mut self) -> Option<I> {
        self.indices.next_back().map(I::from)
    }
}

impl<I: From<usize>> ExactSizeIterator for IdRange<I> {}

/// Iterates over the first `count` ids.
pub fn iter_ids<I>(count: usize) -> IdRange<I> {
    IdRange {
        indices: 0..count,
        id_type: PhantomData,
    }
}

macro_rules! define_id {
    ($(#[$documentation:meta])* $name:ident) => {
        $(#[$documentation])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize)]
        pub struct $name(usize);

        #[allow(dead_code, reason = "not every kind of id is converted in both directions")]
        impl $name {
            pub const fn new(index: usize) -> Self {
                Self(index)
            }

            pub const fn index(self) -> usize {
                self.0
            }
        }

        impl From<usize> for $name {
            fn from(index: usize) -> Self {
                Self(index)
            }
        }

        impl From<$name> for usize {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

define_id! {
    /// A tensor of a graph.
    TensorId
}
define_id! {
    /// An op of a graph, in execution order.
    OpId
}
define_id! {
    /// An op or a group of ops in the tree of a graph.
    TreeNodeId
}
define_id! {
    /// A pipeline stage.
    StageId
}
define_id! {
    /// A replica of the program.
    ReplicaId
}
define_id! {
    /// A stream of a bundle.
    StreamId
}
define_id! {
    /// A group of streams in a prefix tree.
    GroupId
}
define_id! {
    /// A tensor or feed object in a bundle's files.
    EntryId
}
define_id! {
    /// A file of a bundle.
    FileId
}
define_id! {
    /// A stream that belongs to a feed, among all such streams.
    FeedSlot
}
define_id! {
    /// A node of a resolved model, in any of its graphs.
    NodeId
}
define_id! {
    /// A tensor of a resolved model, in any of its graphs.
    ValueId
}
define_id! {
    /// The main graph or a subgraph of a resolved model.
    ScopeId
}
