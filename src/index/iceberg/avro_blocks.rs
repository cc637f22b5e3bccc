//! Checks the blocks of an Avro file, and joins them into one.
//!
//! Arrow's reader trusts each block's count and size. It passes over a block that claims to be longer than
//! the file, and loops for ever on one that has more records than it claims.

use std::io::{self, Read};

use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::HeaderInfo;
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, exec_datafusion_err, not_impl_err};

const MAX_BYTES: usize = 1 << 30;

/// The number of records in `file`, and a file that has them in one plain block.
///
/// That block claims twice as many. Read in batches of the true number, anything that is left over is then
/// a further batch or an error.
pub(super) fn in_one_block(
    file: &[u8],
    header: &HeaderInfo,
    schema: &str,
) -> Result<(usize, Vec<u8>)> {
    let damaged = || exec_datafusion_err!("The file is damaged or cut short");
    let mut rest = file
        .get(header.header_len() as usize..)
        .ok_or_else(damaged)?;
    let codec = header.compression().map_err(ArrowError::from)?;
    let (mut records, mut data) = (0_usize, vec![]);
    while !rest.is_empty() {
        let (count, size) = read_count(&mut rest)
            .zip(read_count(&mut rest))
            .ok_or_else(damaged)?;
        let (block, after) = rest.split_at_checked(size).ok_or_else(damaged)?;
        rest = after.strip_prefix(&header.sync()).ok_or_else(damaged)?;
        let room = MAX_BYTES - data.len();
        unpacked(block, codec)?
            .take(room as u64)
            .read_to_end(&mut data)?;
        records = records
            .checked_add(count)
            .filter(|records| *records <= data.len())
            .ok_or_else(damaged)?;
    }
    if data.len() == MAX_BYTES || (records == 0 && !data.is_empty()) {
        return Err(damaged());
    }
    let sized = |bytes: &[u8]| [&count(bytes.len()), bytes].concat();
    let head = [
        b"Obj\x01".to_vec(),
        count(1),
        sized(b"avro.schema"),
        sized(schema.as_bytes()),
        count(0),
        header.sync().into(),
    ];
    Ok((
        records,
        [
            head.concat(),
            count(2 * records),
            count(data.len()),
            data,
            header.sync().into(),
        ]
        .concat(),
    ))
}

fn unpacked<'a>(block: &'a [u8], codec: Option<CompressionCodec>) -> Result<Box<dyn Read + 'a>> {
    Ok(match codec {
        None => Box::new(block),
        Some(CompressionCodec::Deflate) => Box::new(flate2::bufread::DeflateDecoder::new(block)),
        Some(CompressionCodec::Bzip2) => Box::new(bzip2::bufread::BzDecoder::new(block)),
        Some(CompressionCodec::ZStandard) => Box::new(zstd::Decoder::with_buffer(block)?),
        Some(CompressionCodec::Snappy) => {
            let plain = block.split_last_chunk().and_then(|(packed, checksum)| {
                let plain = snap::raw::Decoder::new().decompress_vec(packed).ok()?;
                (crc32fast::hash(&plain) == u32::from_be_bytes(*checksum)).then_some(plain)
            });
            Box::new(io::Cursor::new(
                plain.ok_or_else(|| exec_datafusion_err!("A block is damaged"))?,
            ))
        }
        Some(other) => return not_impl_err!("Avro's codec {other:?}"),
    })
}

/// Avro doubles a number that is not negative, and writes seven bits of it in each byte.
fn read_count(bytes: &mut &[u8]) -> Option<usize> {
    let (digits, rest) = bytes.split_at(bytes.iter().take(8).position(|byte| *byte < 0x80)? + 1);
    *bytes = rest;
    let doubled = digits
        .iter()
        .rev()
        .fold(0_u64, |number, byte| number << 7 | u64::from(byte & 0x7F));
    (doubled % 2 == 0).then(|| usize::try_from(doubled / 2).ok())?
}

fn count(number: usize) -> Vec<u8> {
    let parts = std::iter::successors(Some(2 * number as u64), |rest| {
        Some(rest >> 7).filter(|rest| *rest > 0)
    });
    parts
        .map(|rest| {
            if rest < 0x80 {
                rest as u8
            } else {
                rest as u8 | 0x80
            }
        })
        .collect()
}
