//! `seek`: moves an infeed to an element.

use super::arguments::Arguments;
use super::definition::{Command, Monitor, Operation};
use crate::base::error::{Result, ensure, invalid};
use crate::base::text::{self, quote};
use crate::bundle::checkpoint::Checkpoint;
use crate::bundle::{Bundle, Direction};
use crate::debugger::history::Edit;
use crate::debugger::report::Reply;
use crate::debugger::session::{Debugger, DescribedEdit};

const MAX_LISTED_FEED_COUNT: usize = 8;

#[derive(Debug)]
struct Seek {
    name: String,
    element_index: usize,
}

pub fn parse_seek(arguments: Arguments) -> Result<Command> {
    let (name, value) = arguments.split_assignment()?;
    let element_index = value.parse_number()?;
    Ok(Command::from_operation(Seek {
        name,
        element_index,
    }))
}

impl Operation for Seek {
    fn execute(&self, debugger: &mut Debugger, _: &mut Monitor) -> Result<Reply> {
        let message = debugger.edit_state(|debugger| self.create_edit(debugger))?;
        Ok(Reply::Message(message))
    }
}

impl Seek {
    fn create_edit(&self, debugger: &Debugger) -> Result<DescribedEdit> {
        let engine = &debugger.engine;
        let bundle = engine.bundle();
        let element_index = self.element_index;
        let feed_index = find_infeed(bundle, &self.name)?;
        let feed = &bundle.feeds[feed_index];
        let feed_name = quote(&feed.name);
        let stream_lengths = feed
            .streams
            .clone()
            .filter_map(|stream_id| bundle.get_feed_length(stream_id));
        let length = stream_lengths.min().unwrap_or(0);
        ensure!(
            element_index <= length && length > 0,
            "{feed_name} has {}, so it cannot be at {element_index}",
            text::format_count(length, "element")
        );

        let mut checkpoint = Checkpoint {
            counts: engine.count_transfers(&debugger.state),
            ..Checkpoint::default()
        };
        for (handle, position) in engine.collect_positions(&debugger.state) {
            checkpoint.positions.insert(handle, position as i64);
        }
        for stream_id in feed.streams.clone() {
            let handle = bundle.streams[stream_id].handle.0.clone();
            checkpoint.positions.insert(handle, element_index as i64);
        }
        for (count, counted_feed) in checkpoint
            .counts
            .iter_mut()
            .zip(bundle.resolve_counted_feeds())
        {
            if counted_feed == Some(feed_index) {
                *count = (element_index / bundle.replica_count()) as i64;
            }
        }
        let position = element_index % length;
        Ok(DescribedEdit {
            edit: Edit::Positions(checkpoint),
            message: format!("{feed_name} is at element {position} of {length}"),
        })
    }
}

/// Returns the index of the infeed called `name`, or else of the one with such a stream. All
/// streams of a feed move together.
fn find_infeed(bundle: &Bundle, name: &str) -> Result<usize> {
    let mut infeed_names = Vec::new();
    for (feed_index, feed) in bundle.feeds.iter().enumerate() {
        if feed.direction == Direction::In {
            if feed.name == name {
                return Ok(feed_index);
            }
            infeed_names.push(feed.name.as_str());
        }
    }
    for stream in &bundle.streams {
        if stream.direction == Direction::In
            && (stream.has_handle(name) || stream.name == name)
            && let Some(feed_index) = stream.feed_index
        {
            return Ok(feed_index);
        }
    }
    let suggestion = text::format_suggestion(name, infeed_names.iter().copied());
    let quoted_names = infeed_names.into_iter().map(quote);
    Err(invalid!(
        "no infeed is named {}.{suggestion} The infeeds are: {}",
        quote(name),
        text::join_abbreviated(quoted_names, MAX_LISTED_FEED_COUNT)
    ))
}
