//! Compresses on a second thread, as that takes about as long as writing the JSON.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::Blocking;
use crate::os::sandbox;
use crate::os::thread::OurThread;

/// Writes what `write` gives to `file` as one gzip member, which is all that browsers read.
pub(super) fn compress(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    if sandbox::may_kill_for_threads() {
        return compress_here(file, write);
    }
    let ((pieces, inbox), (outbox, outcome)) = (mpsc::sync_channel::<Vec<u8>>(8), mpsc::channel());
    let shared = file.try_clone()?;
    let work = move || {
        let _ =
            outbox.send(compress_here(&shared, |gzip| inbox.into_iter().try_for_each(|piece| gzip.write_all(&piece))));
    };
    let Ok(thread) = OurThread::spawn("gzip", work) else { return compress_here(file, write) };
    let written = write(&mut Pieces(pieces));
    thread.join();
    // If the thread has failed, it knows why.
    outcome.recv().map_err(io::Error::other)?.and(written)
}

fn compress_here(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut gzip = GzEncoder::new(Blocking(file), Compression::fast());
    write(&mut gzip).and_then(|()| gzip.try_finish())
}

struct Pieces(mpsc::SyncSender<Vec<u8>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
