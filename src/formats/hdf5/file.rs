//! Opens an HDF5 file, and lists the datasets in its groups.

use std::io;
use std::sync::{Arc, mpsc};

use hdf5_reader::error::Result as LibraryResult;
use hdf5_reader::group::Group;
use hdf5_reader::{
    ExternalLinkResolver, FilterRegistry, Hdf5File, OpenOptions, RangeRequestStorage,
};

use super::dataset::view_dataset;
use super::error::convert_error;
use super::lzf;
use crate::base::error::{Result, ensure};
use crate::base::text::{self, quote};
use crate::formats::failure::UnreadTensors;
use crate::formats::object::{NamedTensor, validate_object_count};
use crate::tensor::storage::Region;

const MAX_GROUP_DEPTH: usize = 64;
const MAX_PATH_SIZE: usize = 1024;

/// Sends the name of each linked file instead of opening it. The library then omits the link.
struct LinkRecorder(mpsc::Sender<String>);

impl ExternalLinkResolver for LinkRecorder {
    fn resolve_external_link(&self, filename: &str) -> LibraryResult<Option<Hdf5File>> {
        self.0.send(filename.into()).ok();
        Ok(None)
    }
}

/// Each tensor is named by its dataset's path, without the leading `/`.
pub fn read_datasets(region: &Region, unread: &mut UnreadTensors) -> Result<Vec<NamedTensor>> {
    let (sender, linked_files) = mpsc::channel();
    let file = open_file(region, LinkRecorder(sender))?;
    let mut traversal = Traversal {
        file: &file,
        region,
        tensors: Vec::new(),
        unread,
        ancestors: Vec::new(),
        object_count: 0,
    };
    traversal.visit_group(&file.root_group().map_err(convert_error)?, "")?;
    let tensors = traversal.tensors;
    if let Ok(name) = linked_files.try_recv() {
        let name = quote(&name);
        unread.add_unnamed(format!("the external link to {name} is not followed"));
    }
    Ok(tensors)
}

fn open_file(region: &Region, link_recorder: LinkRecorder) -> Result<Hdf5File> {
    let source = region.clone();
    let storage = RangeRequestStorage::new(region.len, move |offset, size| {
        let bytes = source.get_subregion(offset, size as u64).read_to_vec();
        Ok(bytes.map_err(io::Error::other)?)
    });
    let mut filters = FilterRegistry::new();
    filters.register(lzf::FILTER_ID, Box::new(lzf::decode_chunk));
    // Each dataset is decoded at most once.
    let options = OpenOptions::default()
        .with_chunk_cache_bytes(0)
        .with_filter_registry(filters)
        .with_external_link_resolver(Arc::new(link_recorder));
    Hdf5File::from_storage_with_options(Arc::new(storage), options).map_err(convert_error)
}

struct Traversal<'a> {
    file: &'a Hdf5File,
    region: &'a Region,
    tensors: Vec<NamedTensor>,
    unread: &'a mut UnreadTensors,
    /// The addresses of the enclosing groups, to which a link may lead back.
    ancestors: Vec<u64>,
    object_count: usize,
}

impl Traversal<'_> {
    /// `prefix` is empty, or the path of `group` with a final `/`.
    fn visit_group(&mut self, group: &Group, prefix: &str) -> Result<()> {
        if self.ancestors.contains(&group.address()) {
            return Ok(());
        }
        ensure!(
            self.ancestors.len() < MAX_GROUP_DEPTH,
            "groups are nested more than {MAX_GROUP_DEPTH} deep"
        );
        let (group_names, dataset_names) = match group.member_names() {
            Ok(names) => names,
            Err(error) => {
                let path = text::escape(prefix);
                let cause = format!("group /{path}: {}", convert_error(error));
                self.unread.add_unnamed(cause);
                return Ok(());
            }
        };
        self.object_count += group_names.len() + dataset_names.len();
        validate_object_count(self.object_count)?;
        for name in dataset_names {
            let path = join_path(prefix, &name)?;
            let dataset = group.dataset(&name).map_err(convert_error);
            match dataset.and_then(|dataset| view_dataset(self.file, self.region, dataset)) {
                Ok(tensor) => self.tensors.push(NamedTensor::new(&path, tensor)),
                Err(error) => self.unread.add(&path, error),
            }
        }
        self.ancestors.push(group.address());
        for name in group_names {
            let child = group.group(&name).map_err(convert_error)?;
            self.visit_group(&child, &(join_path(prefix, &name)? + "/"))?;
        }
        self.ancestors.pop();
        Ok(())
    }
}

fn join_path(prefix: &str, name: &str) -> Result<String> {
    ensure!(
        prefix.len() + name.len() <= MAX_PATH_SIZE,
        "the path of an object is over the limit of {MAX_PATH_SIZE} bytes"
    );
    Ok(format!("{prefix}{name}"))
}
