//! Compresses on a second thread, as that takes about as long as writing the JSON.
//!
//! Text comes slowly and compresses fast, and with columns of times it is the reverse. So the writing thread compresses
//! too whenever it is ahead. That needs pieces that are deflated apart, which still make one gzip member: all that
//! browsers read.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender, TrySendError};

use flate2::write::GzEncoder;
use flate2::{Compress, Compression, Crc, FlushCompress};

use super::Blocking;
use crate::formats::firefox::BUFFERS;
use crate::os::sandbox;
use crate::os::thread::OurThread;

/// A piece cannot refer to those before it. At this size, that costs a few percent.
const PIECE: usize = 256 << 10;
const QUEUED_PIECES: usize = 4;
// Each thread also has a piece, its blocks and a compressor, and the JSON writer has a buffer.
const _: () = assert!((QUEUED_PIECES + 10) * PIECE <= BUFFERS);
/// A member that is deflated at the fastest level, and has no name or date.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 4, 0xff];
const LAST_BLOCK: [u8; 2] = [3, 0];

/// Writes what `write` gives to `file` as one gzip member.
pub(super) fn compress(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    if sandbox::may_kill_for_threads() {
        return compress_here(file, write);
    }
    let ((queue, inbox), (outbox, outcome)) = (mpsc::sync_channel(QUEUED_PIECES), mpsc::channel());
    let shared = file.try_clone()?;
    let (lender, loan) = mpsc::channel();
    let work = move || {
        // To make a compressor takes more stack than the writing thread may have.
        let _ = lender.send(new_compressor());
        let _ = outbox.send(write_member(inbox.into_iter(), &mut Blocking(&shared)));
    };
    let Ok(thread) = OurThread::spawn("gzip", work) else { return compress_here(file, write) };
    let mut pieces = Pieces { queue, text: Vec::new(), compressor: loan.recv().map_err(io::Error::other)? };
    let written = write(&mut pieces).and_then(|()| pieces.flush());
    drop(pieces);
    thread.join();
    // If the thread has failed, it knows why.
    outcome.recv().map_err(io::Error::other)?.and(written)
}

fn compress_here(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut gzip = GzEncoder::new(Blocking(file), Compression::fast());
    write(&mut gzip).and_then(|()| gzip.try_finish())
}

enum Piece {
    Text(Vec<u8>),
    /// Blocks that end at a byte's boundary, and the checksum of their text.
    Deflated(Vec<u8>, Crc),
}

impl Piece {
    fn deflated(self, compressor: &mut Compress) -> io::Result<(Vec<u8>, Crc)> {
        match self {
            Self::Deflated(blocks, checksum) => Ok((blocks, checksum)),
            Self::Text(text) => deflate(&text, compressor),
        }
    }
}

fn new_compressor() -> Compress {
    Compress::new(Compression::fast(), false)
}

/// Its full flush makes the compressor forget the text.
fn deflate(text: &[u8], compressor: &mut Compress) -> io::Result<(Vec<u8>, Crc)> {
    // A flush that runs out of room is lost, so there is more than any text can take.
    let mut blocks = Vec::with_capacity(text.len() + text.len() / 4 + 1024);
    let (taken_before, mut checksum) = (compressor.total_in(), Crc::new());
    compressor.compress_vec(text, &mut blocks, FlushCompress::Full)?;
    if compressor.total_in() - taken_before != text.len() as u64 || blocks.len() == blocks.capacity() {
        return Err(io::Error::other("the compressor has stopped short"));
    }
    checksum.update(text);
    Ok((blocks, checksum))
}

fn write_member(pieces: impl Iterator<Item = Piece>, out: &mut impl Write) -> io::Result<()> {
    let (mut compressor, mut total) = (new_compressor(), Crc::new());
    out.write_all(&HEADER)?;
    for piece in pieces {
        let (blocks, checksum) = piece.deflated(&mut compressor)?;
        total.combine(&checksum);
        out.write_all(&blocks)?;
    }
    out.write_all(&[&LAST_BLOCK[..], &total.sum().to_le_bytes(), &total.amount().to_le_bytes()].concat())
}

/// The writing thread's end of the queue.
struct Pieces {
    queue: SyncSender<Piece>,
    text: Vec<u8>,
    compressor: Compress,
}

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.text.len() == PIECE {
            self.flush()?;
        }
        let room = PIECE - self.text.len();
        self.text.reserve_exact(room);
        self.text.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        let sent = match self.queue.try_send(Piece::Text(std::mem::take(&mut self.text))) {
            Err(TrySendError::Full(piece)) => {
                let (blocks, checksum) = piece.deflated(&mut self.compressor)?;
                self.queue.send(Piece::Deflated(blocks, checksum)).is_ok()
            }
            result => result.is_ok(),
        };
        if sent { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn pieces_from_both_threads_make_one_member() {
        let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(2 * PIECE + 5));
        for text in [Vec::new(), b"text, ".repeat(PIECE), noise] {
            // A queue without room is full unless its reader is waiting, so either thread may get any piece.
            for room in [0, 16] {
                let ((queue, inbox), mut member) = (mpsc::sync_channel(room), Vec::new());
                std::thread::scope(|scope| {
                    scope.spawn(|| write_member(inbox.into_iter(), &mut member).unwrap());
                    let mut pieces = Pieces { queue, text: Vec::new(), compressor: new_compressor() };
                    pieces.write_all(&text).and_then(|()| pieces.flush()).unwrap();
                });
                let (mut decoder, mut found) = (flate2::bufread::GzDecoder::new(&member[..]), Vec::new());
                decoder.read_to_end(&mut found).unwrap();
                assert!(found == text && decoder.into_inner().is_empty());
            }
        }
    }
}
