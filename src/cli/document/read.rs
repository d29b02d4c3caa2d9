//! From a file to a checked [`Document`]. Files are recognised by their content.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Document, check};
use crate::cli::terminal::with_progress;

const FORMAT_VERSION: u64 = 70;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

/// The options of every command that reads profiles.
#[derive(clap::Args)]
pub struct Reader {
    /// Refuse a profile whose uncompressed JSON is larger than this
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = parse_size, display_order = 100)]
    pub max_size: u64,
}

/// The JSON of a profile, not yet parsed.
pub struct Text {
    path: PathBuf,
    json: String,
}

impl Reader {
    /// Reads `path`, or standard input for `-`.
    pub fn read(&self, path: &Path) -> Result<Text> {
        let json = with_progress(format_args!("Reading {}", path.display()), || self.read_json(path));
        Ok(Text::new(path, json.with_context(|| format!("cannot read {}", path.display()))?))
    }

    fn read_json(&self, path: &Path) -> Result<String> {
        let file = if path == Path::new("-") { standard_input() } else { File::open(path) }?;
        let magic = head(&file, 2)?;
        let is_gzip = magic == GZIP_MAGIC;
        let source = BufReader::with_capacity(1 << 16, Cursor::new(magic).chain(&file));
        let stated_size = if is_gzip { gzip_stated_size(&file) } else { file.metadata().ok().map(|file| file.len()) };
        let too_large = || {
            let verb = if is_gzip { "inflates to" } else { "has" };
            anyhow!("it {verb} more than {} bytes; raise the limit with --max-size", self.max_size)
        };
        ensure!(is_gzip || stated_size.is_none_or(|size| size <= self.max_size), too_large());

        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => anyhow!("the file is cut short: its gzip data ends early"),
            io::ErrorKind::InvalidInput if is_gzip => anyhow!("its gzip data is damaged ({error})"),
            _ => error.into(),
        };
        let mut content: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
        let mut bytes = head(&mut content, 64).map_err(explain)?;
        check_start(&bytes)?;
        let mut rest = content.take(self.max_size.saturating_add(1).saturating_sub(bytes.len() as u64));
        if stated_size.is_some_and(|size| size > self.max_size) {
            // Too large, or cut so that its last bytes are not the size. Find out which without keeping the text.
            io::copy(&mut rest, &mut io::sink()).map_err(explain)?;
            return Err(too_large());
        }
        // Only a hint. Memory that is never touched costs nothing.
        let _ = bytes.try_reserve_exact(stated_size.unwrap_or(0) as usize);
        rest.read_to_end(&mut bytes).map_err(explain)?;
        ensure!(bytes.len() as u64 <= self.max_size, too_large());
        into_utf8(bytes)
    }
}

fn head(source: impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn standard_input() -> io::Result<File> {
    #[cfg(unix)]
    let copy = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned();
    #[cfg(windows)]
    let copy = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned();
    copy.map(File::from)
}

fn gzip_stated_size(mut file: &File) -> Option<u64> {
    file.metadata().ok().filter(|about| about.is_file())?;
    let (position, mut size) = (file.stream_position().ok()?, [0; 4]);
    let read = file.seek(SeekFrom::End(-4)).and_then(|_| file.read_exact(&mut size));
    file.seek(SeekFrom::Start(position)).and(read).ok()?;
    Some(u32::from_le_bytes(size).into())
}

/// Refuses what cannot be a profile before the rest of it is read.
fn check_start(start: &[u8]) -> Result<()> {
    match start.strip_prefix(UTF8_BOM).unwrap_or(start).trim_ascii_start() {
        _ if start.is_empty() => bail!("the file is empty"),
        [] | [b'{', ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Ok(()),
        [b'[', ..] => bail!("it is a JSON array, perhaps a Chrome trace, not a profile of this profiler"),
        text if text.starts_with(b"PERFILE") => {
            bail!("it is a perf.data file, not a profile of this profiler")
        }
        text if text.starts_with(b"MRKRPROF") => {
            bail!("it is a raw recording; `profiler recover` makes a profile of it")
        }
        _ => bail!("it is not a JSON profile"),
    }
}

fn into_utf8(mut bytes: Vec<u8>) -> Result<String> {
    // PowerShell's `>` writes UTF-16.
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            if bytes.starts_with(UTF8_BOM) {
                bytes.drain(..UTF8_BOM.len());
            }
            return String::from_utf8(bytes).map_err(|error| match error.utf8_error() {
                error if error.error_len().is_none() => anyhow!("the file is cut short, inside a character"),
                error => anyhow!("it is not UTF-8 at byte {}", error.valid_up_to()),
            });
        }
    };
    let units = bytes[2..].as_chunks().0.iter().copied().map(unit);
    char::decode_utf16(units).collect::<Result<_, _>>().context("it is not UTF-16, although it starts like it")
}

impl Text {
    /// `path` is for messages.
    pub fn new(path: &Path, json: String) -> Text {
        Text { path: path.to_owned(), json }
    }

    pub fn parse(&self) -> Result<Document<'_>> {
        let name = self.path.display();
        with_progress(format_args!("Parsing {name}"), || self.document()).with_context(|| format!("cannot read {name}"))
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.json.into_bytes()
    }

    fn document(&self) -> Result<Document<'_>> {
        let mut document: Document = serde_json::from_str(&self.json).map_err(|error| self.diagnose(error))?;
        check_version(document.meta.preprocessed_profile_version)?;
        for thread in &mut document.threads {
            for samples in thread.native_allocations.iter_mut().chain([&mut thread.samples]) {
                if let Some(deltas) = samples.time_deltas.take() {
                    let running_sum = |time: &mut f64, delta| {
                        *time += delta;
                        Some(*time)
                    };
                    samples.time = deltas.into_iter().scan(0.0, running_sum).collect();
                }
            }
        }
        check::document(&document).context("the profile is damaged")?;
        Ok(document)
    }

    /// Another format fails at whichever field differs first, which says little. So ask what the file is.
    fn diagnose(&self, error: serde_json::Error) -> anyhow::Error {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Outline {
            meta: Option<serde_json::Value>,
            trace_events: Option<IgnoredAny>,
        }
        let outline = match serde_json::from_str::<Outline>(&self.json) {
            Ok(outline) => outline,
            Err(error) if error.is_eof() => return anyhow!("the file is cut short: its JSON ends early"),
            Err(error) => return anyhow!("it is not valid JSON: {error}"),
        };
        let meta = outline.meta.unwrap_or_default();
        match meta["preprocessedProfileVersion"].as_u64() {
            Some(version) => check_version(version).err().unwrap_or_else(|| anyhow!("the profile is damaged: {error}")),
            None if !meta["preprocessedProfileVersion"].is_null() => anyhow!("the profile is damaged: {error}"),
            None if outline.trace_events.is_some() => anyhow!("it is a Chrome trace, not a profile of this profiler"),
            None if meta["version"].is_u64() => anyhow!("it is a Gecko profile, not a profile of this profiler"),
            None => anyhow!("it is JSON, but not a profile: meta.preprocessedProfileVersion is missing"),
        }
    }
}

fn check_version(version: u64) -> Result<()> {
    ensure!(version == FORMAT_VERSION, "it has format version {version}, and this command reads {FORMAT_VERSION}");
    Ok(())
}

/// A number of bytes such as `512MiB`, `2g` or `64 MB`. Units are powers of 1024, however they are spelled.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix);
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number > 0.0 => Ok((number * 1024f64.powi(power as i32)) as u64),
        _ => Err("expected a size such as 512MiB".into()),
    }
}
