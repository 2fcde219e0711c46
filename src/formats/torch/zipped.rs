//! Reads the zip layout of PyTorch 1.6 and later, and of TorchScript.

use super::storages::{StorageData, StorageTable};
use super::traversal::collect_tensors;
use super::unpickler::Unpickler;
use crate::base::error::{Context, Result, invalid};
use crate::base::progress::Progress;
use crate::base::text::quote;
use crate::formats::archive::Archive;
use crate::formats::context::ReadContext;
use crate::formats::failure::{ReadFailure, UnreadTensors};

const MAIN_RECORD: &str = "data";
/// The tensors in a TorchScript module's code, which are all its weights if it is frozen.
const CONSTANTS_RECORD: &str = "constants";

/// All members are in one directory, which has the original name of the file.
pub fn is_main_pickle(member_name: &str) -> bool {
    let parts = member_name.split_once('/');
    parts.is_some_and(|(_, name)| name == "data.pkl")
}

pub fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let archive = Archive::open(&context.region)?;
    let names = archive.list_names();
    let Some(main_name) = names.iter().find(|name| is_main_pickle(name)) else {
        return Err(invalid!("the zip has no data.pkl").into());
    };
    let mut reader = RecordReader {
        archive,
        names: &names,
        directory: main_name.trim_end_matches("data.pkl"),
        unread: UnreadTensors::default(),
    };
    reader.read_record(MAIN_RECORD, None, context)?;
    reader.read_record(CONSTANTS_RECORD, Some(CONSTANTS_RECORD), context)?;
    reader.unread.into_result()
}

struct RecordReader<'a> {
    archive: Archive,
    names: &'a [String],
    /// With its final `/`.
    directory: &'a str,
    unread: UnreadTensors,
}

impl RecordReader<'_> {
    fn find_member(&self, name: &str) -> Option<usize> {
        let mut names = self.names.iter();
        names.position(|member_name| member_name.strip_prefix(self.directory) == Some(name))
    }

    /// Reads `RECORD.pkl`, if it exists. Its storages are the members `RECORD/KEY`.
    fn read_record(
        &mut self,
        record: &str,
        prefix: Option<&str>,
        context: &mut ReadContext,
    ) -> Result<()> {
        let name = format!("{record}.pkl");
        let Some(index) = self.find_member(&name) else {
            return Ok(());
        };
        let member = self.archive.open_member(index)?;
        if member.has_checksum {
            member.create_verifier()(&Progress::default()).with_context(|| &name)?;
        }
        let pickle = Unpickler::new(&member.to_region(&name)?).read_pickle()?;
        let storages = self.list_storages(record)?;
        collect_tensors(&pickle, &storages, prefix, context, &mut self.unread)
    }

    fn list_storages(&mut self, record: &str) -> Result<StorageTable> {
        let is_big_endian = self.read_is_big_endian()?;
        let prefix = format!("{}{record}/", self.directory);
        let mut storages = StorageTable::new();
        for (index, name) in self.names.iter().enumerate() {
            if let Some(key) = name.strip_prefix(&prefix) {
                let data = self.open_storage(index, is_big_endian);
                storages.insert(key.into(), data.with_context(|| quote(name)));
            }
        }
        Ok(storages)
    }

    fn open_storage(&mut self, index: usize, is_big_endian: bool) -> Result<StorageData> {
        let member = self.archive.open_member(index)?;
        Ok(StorageData {
            bytes: member.to_region(&self.names[index])?,
            is_big_endian,
            checksum_verifier: member.has_checksum.then(|| member.create_verifier()),
        })
    }

    fn read_is_big_endian(&mut self) -> Result<bool> {
        let Some(index) = self.find_member("byteorder") else {
            return Ok(false);
        };
        let record = self.archive.open_member(index)?.to_region("byteorder")?;
        match &record.get_subregion(0, 8).read_to_vec()?[..] {
            b"little" => Ok(false),
            b"big" => Ok(true),
            _ => Err(invalid!("the byte order is neither little nor big")),
        }
    }
}
