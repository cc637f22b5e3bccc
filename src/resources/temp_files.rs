//! Temporary files that are private to their owner, and cannot outlive the process.
//!
//! DataFusion's have names, so a killed process leaves them behind, and each holds a descriptor. These are all blocks of
//! one file without a name, which the system frees however the process ends.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;

const BLOCK: u64 = 256 << 10;
const WRITE_BUFFER: usize = 32 << 10;

pub(super) struct TempFiles(Arc<Disk>);

impl TempFiles {
    pub(super) fn new(folder: PathBuf) -> Self {
        let space = Mutex::default();
        Self(Arc::new(Disk { folder, space }))
    }
}

impl TempFileFactory for TempFiles {
    fn create_temp_file(&self, _description: &str) -> Result<Arc<dyn SpillFile>> {
        let (disk, content) = (Arc::clone(&self.0), Mutex::default());
        Ok(Arc::new(TempFile(Arc::new(Blocks { disk, content }))))
    }
}

struct Disk {
    folder: PathBuf,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    /// It is open only while a block is in use.
    file: Option<File>,
    blocks: u64,
    free: Vec<u64>,
}

impl Disk {
    fn allocate(&self) -> u64 {
        let space = &mut *self.space.lock();
        space.free.pop().unwrap_or_else(|| {
            space.blocks += 1;
            space.blocks - 1
        })
    }

    fn at(&self, offset: u64, access: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let attempt = || {
            let file = &mut self.space.lock().file;
            let file = match file {
                Some(file) => file,
                None => file.insert(tempfile::tempfile_in(&self.folder)?),
            };
            file.seek(SeekFrom::Start(offset))?;
            access(file)
        };
        attempt().map_err(|error| {
            let message = format!(
                "Cannot keep temporary rows in {}: {error}. Choose another --temp-dir, or temp_dir in Python",
                self.folder.display()
            );
            io::Error::new(error.kind(), message)
        })
    }
}

struct Blocks {
    disk: Arc<Disk>,
    /// The numbers of the blocks, in order, and the bytes that they hold.
    content: Mutex<(Vec<u64>, u64)>,
}

impl Drop for Blocks {
    fn drop(&mut self) {
        let space = &mut *self.disk.space.lock();
        space.free.append(&mut self.content.get_mut().0);
        if space.free.len() as u64 == space.blocks {
            *space = Space::default();
        }
    }
}

struct TempFile(Arc<Blocks>);

impl SpillFile for TempFile {
    fn size(&self) -> Option<u64> {
        Some(self.0.content.lock().1)
    }

    /// A shuffle reads a file while it is still written, so each read looks for the end anew.
    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let (file, mut position) = (Arc::clone(&self.0), 0);
        let next = move || {
            let (blocks, len) = &*file.content.lock();
            let within = position % BLOCK;
            let mut bytes = vec![0; (len - position).min(BLOCK - within) as usize];
            let block = blocks
                .get((position / BLOCK) as usize)
                .filter(|_| !bytes.is_empty())?;
            position += bytes.len() as u64;
            let read = file
                .disk
                .at(block * BLOCK + within, |file| file.read_exact(&mut bytes));
            Some(read.map(|()| bytes.into()).map_err(Into::into))
        };
        Ok(stream::iter(std::iter::from_fn(next)).boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        let file = Self(Arc::clone(&self.0));
        Ok(Box::new(Writer(BufWriter::with_capacity(
            WRITE_BUFFER,
            file,
        ))))
    }
}

impl Write for TempFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (blocks, len) = &mut *self.0.content.lock();
        let (number, within) = ((*len / BLOCK) as usize, *len % BLOCK);
        if number == blocks.len() {
            blocks.push(self.0.disk.allocate());
        }
        let bytes = &bytes[..bytes.len().min((BLOCK - within) as usize)];
        (self.0.disk).at(blocks[number] * BLOCK + within, |file| {
            file.write_all(bytes)
        })?;
        *len += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Writer(BufWriter<TempFile>);

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        Ok(self.flush()?)
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn files_that_grow_in_turn_keep_their_bytes_and_have_no_names() {
        let folder = tempfile::tempdir().unwrap();
        let files = TempFiles::new(folder.path().to_owned());
        let pair = [1, 2].map(|byte| (byte, files.create_temp_file("").unwrap()));
        let mut writers = pair
            .each_ref()
            .map(|(byte, file)| (*byte, file.open_writer().unwrap()));
        for _ in 0..7 {
            for (byte, writer) in &mut writers {
                writer.write_all(&[*byte; 100_000]).unwrap();
            }
        }
        writers
            .iter_mut()
            .for_each(|(_, writer)| writer.finish().unwrap());
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        for (byte, file) in &pair {
            let pieces: Vec<_> = file.read_stream().unwrap().try_collect().await.unwrap();
            assert!(pieces.concat() == [*byte; 700_000]);
        }
        drop((pair, writers));
        assert!(files.0.space.lock().file.is_none());
    }
}
