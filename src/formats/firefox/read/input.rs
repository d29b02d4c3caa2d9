//! From a file to JSON text in UTF-8. Files are recognised by their content.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const PIECE: usize = 256 << 10;

/// Inflating takes about as long as parsing, so it is done ahead, on a thread of its own.
pub(super) fn json_text(mut file: impl Read + Send + 'static, max_size: u64) -> Result<impl Read> {
    let magic = read_up_to(&mut file, GZIP_MAGIC.len())?;
    let is_gzip = magic == GZIP_MAGIC;
    let file = BufReader::with_capacity(64 << 10, Cursor::new(magic).chain(file));
    let bytes: Box<dyn Read + Send> = if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let bytes = Checked { bytes, is_gzip, max_size, size: 0 };
    // Windows tools add a byte order mark, and PowerShell's `>` writes UTF-16.
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);

    let start = read_up_to(&mut text, 64)?;
    check_start(&start)?;
    let (sender, pieces) = mpsc::sync_channel(4);
    thread::Builder::new().spawn(move || {
        loop {
            let piece = read_up_to(&mut text, PIECE);
            let is_last = piece.as_ref().map_or(true, Vec::is_empty);
            if sender.send(piece).is_err() || is_last {
                return;
            }
        }
    })?;
    Ok(Pieces { current: Cursor::new(start), pieces })
}

fn read_up_to(source: impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    source.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Refuses what cannot be a profile before the rest of it is read.
fn check_start(start: &[u8]) -> Result<()> {
    match start.trim_ascii_start() {
        _ if start.is_empty() => bail!("the file is empty"),
        [] | [b'{', ..] => Ok(()),
        [b'[', ..] => bail!("it is a JSON array, perhaps a Chrome trace; {}", super::document::CONVERT_IN_VIEWER),
        text if text.starts_with(b"PERFILE") => bail!("it is a perf.data file; `samply import` makes a profile of it"),
        text if text.starts_with(b"MRKRPROF") => {
            bail!("it is a raw recording; `profiler recover` makes a profile of it")
        }
        _ => bail!("it is not a JSON profile"),
    }
}

/// Holds the bytes to the limit, and says in plain words what is wrong with gzip data.
struct Checked {
    bytes: Box<dyn Read + Send>,
    is_gzip: bool,
    max_size: u64,
    size: u64,
}

impl Read for Checked {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(out).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("the file is cut short: its gzip data ends early"),
            io::ErrorKind::InvalidInput if self.is_gzip => {
                io::Error::other(format!("its gzip data is damaged ({error})"))
            }
            _ => error,
        })?;
        self.size += count as u64;
        if self.size > self.max_size {
            let (verb, limit) = (if self.is_gzip { "inflates to" } else { "has" }, self.max_size);
            return Err(io::Error::other(format!(
                "it {verb} more than {limit} bytes; raise the limit with --max-size"
            )));
        }
        Ok(count)
    }
}

struct Pieces {
    current: Cursor<Vec<u8>>,
    pieces: Receiver<io::Result<Vec<u8>>>,
}

impl Read for Pieces {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.current.fill_buf()?.is_empty()
            && let Ok(piece) = self.pieces.recv()
        {
            self.current = Cursor::new(piece?);
        }
        self.current.read(out)
    }
}
