//! Reads ranges of a file on a disk without leaving the thread, as DataFusion's readers of text do.
//!
//! `object_store` hands each read to another thread, which costs more than a small read from the page cache.
//! The file is opened for each read, so a scan holds no descriptors between them.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

use bytes::Bytes;

#[derive(Debug)]
pub(super) struct LocalFile {
    path: PathBuf,
    version: Version,
}

/// A file's size, time and inode.
#[derive(Debug, PartialEq)]
struct Version(u64, Option<SystemTime>, u64);

impl Version {
    fn of(metadata: Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
        #[cfg(not(unix))]
        let inode = 0;
        Self(metadata.len(), metadata.modified().ok(), inode)
    }
}

impl LocalFile {
    /// The version of `path` that `file` is.
    pub(super) fn new(file: &File, path: PathBuf) -> io::Result<Self> {
        Ok(Self {
            path,
            version: Version::of(file.metadata()?),
        })
    }

    /// Fails if the file is another version by the end of the reads, or is too short for them.
    pub(super) fn read(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        let mut file = File::open(&self.path)?;
        let read = |range: &Range<u64>| {
            if range.start > range.end || range.end > self.version.0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
            file.seek(SeekFrom::Start(range.start))?;
            (&mut file)
                .take(range.end - range.start)
                .read_to_end(&mut bytes)?;
            Ok(bytes.into())
        };
        let pieces = ranges.iter().map(read).collect::<io::Result<_>>()?;
        match Version::of(file.metadata()?) == self.version {
            true => Ok(pieces),
            false => Err(io::Error::other("the file has changed")),
        }
    }
}
