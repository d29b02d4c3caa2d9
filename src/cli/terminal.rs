//! All that reaches the terminal. Names in a profile are anyone's text, so control characters are escaped here.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;
use textwrap::WordSplitter;

use crate::formats::text::{acts_on_terminal, escape};
use crate::profile::timeline::names::shorten;

/// For output that goes to no terminal.
const USUAL_WIDTH: usize = 120;
/// A name keeps this much, however narrow the terminal.
const LEAST_ROOM: usize = 24;

/// Writes one line to standard error.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape(&line.to_string()));
}

/// Writes an error and its causes.
pub fn complain(error: &anyhow::Error) {
    note(format_args!("error: {error:#}"));
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn unless_pipe_closed(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

/// How a result is printed.
#[derive(clap::Args)]
pub struct Style {
    /// Shorten no name to fit the terminal, and fold away nothing
    #[arg(long)]
    full: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Style {
    pub fn is_full(&self) -> bool {
        self.full || self.json
    }
}

/// `$COLUMNS`, or the width of the terminal on standard output.
fn screen_width() -> Option<usize> {
    let wished = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let actual = || terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into());
    wished.filter(|&width| width != 0).or_else(actual)
}

/// Cuts the rows of a table to `limit`, and returns how many that has left out.
pub fn cut_to<T>(rows: &mut Vec<T>, limit: usize) -> usize {
    let omitted = rows.len().saturating_sub(limit);
    rows.truncate(limit);
    omitted
}

/// A result that prints as text or, with `--json`, as its fields.
pub trait Show: Serialize {
    fn show(&self, page: &mut Page);

    fn print(&self, style: &Style) -> Result<()> {
        let screen = screen_width().filter(|_| !style.full);
        let mut page =
            Page { text: String::new(), width: (!style.full).then(|| screen.unwrap_or(USUAL_WIDTH)), screen };
        if style.json {
            for c in serde_json::to_string_pretty(self)?.chars().chain(['\n']) {
                // JSON itself only escapes the characters below the space.
                if c != '\n' && acts_on_terminal(c) {
                    write!(page.text, "\\u{:04x}", c as u32)?
                } else {
                    page.text.push(c)
                }
            }
        } else {
            self.show(&mut page);
        }
        page.print()
    }
}

/// Text for standard output.
#[derive(Default)]
pub struct Page {
    text: String,
    /// What function names are shortened to fit.
    width: Option<usize>,
    /// What lines are wrapped to fit. Without a screen they stay whole, for `grep`.
    screen: Option<usize>,
}

impl Page {
    pub fn line(&mut self, line: impl Display) {
        let line = line.to_string();
        let (indent, text) = line.split_at(line.len() - line.trim_start_matches(' ').len());
        self.line_after(indent, text);
    }

    /// If `text` is too long for the screen, it goes on under its own beginning, and a name that is too long even for
    /// that is shortened.
    pub fn line_after(&mut self, start: &str, text: &str) {
        let (start, text) = (escape(start), escape(text));
        let taken = start.chars().count();
        let room = self.screen.map_or(usize::MAX, |width| width.saturating_sub(taken).max(LEAST_ROOM));
        let options = textwrap::Options::new(room).break_words(false).word_splitter(WordSplitter::NoHyphenation);
        let words = text.split(' ').map(|word| if word.contains("::") { shorten(word, room) } else { word.into() });
        let text = Vec::from_iter(words).join(" ");
        let pieces = textwrap::wrap(&text, options).join(&format!("\n{:taken$}", ""));
        self.text.extend([(start + &pieces).trim_end(), "\n"]);
    }

    pub fn heading(&mut self, heading: impl Display) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.line(heading);
    }

    /// Whether nothing is to be shortened.
    pub fn is_full(&self) -> bool {
        self.width.is_none()
    }

    /// A line with a function's name, which is shortened if the line would not fit.
    pub fn line_with_name(&mut self, before: &str, name: &str, after: &str) {
        let room = self.room_after(&format!("{before}{after}")).max(LEAST_ROOM);
        let line = format!("{before}{}{after}", shorten(&escape(name), room));
        self.text.extend([escape(&line).trim_end(), "\n"]);
    }

    fn room_after(&self, taken: &str) -> usize {
        self.width.map_or(usize::MAX, |width| width.saturating_sub(taken.chars().count()))
    }

    /// Right-aligned columns, except for the last, which is free to be long.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        aligned(header, rows).for_each(|(start, last)| self.line_after(&start, &last));
    }

    /// A table whose last column has a function's name, perhaps after the indent and dash of a tree.
    pub fn function_table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        self.function_table_with_remarks(header, rows.into_iter().map(|row| (row, String::new())));
    }

    /// Each row has a remark, which follows its function's name unless that would have to be cut for it.
    pub fn function_table_with_remarks<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = ([String; N], String)>,
    ) {
        let (rows, remarks): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        for ((start, last), remark) in aligned(header, rows).zip([String::new()].into_iter().chain(remarks)) {
            let (indent, name) = last.split_at(last.len() - last.trim_start_matches([' ', '-']).len());
            let start = start + indent;
            let has_room = !shorten(name, self.room_after(&format!("{start}{remark}"))).starts_with('…');
            self.line_with_name(&start, name, if has_room { &remark } else { "" });
        }
    }

    /// Says how many rows `--limit` has left out.
    pub fn omitted(&mut self, count: usize) {
        if count > 0 {
            self.line(format_args!("  and {count} more; raise --limit to see them"));
        }
    }

    pub fn print(&self) -> Result<()> {
        unless_pipe_closed(io::stdout().write_all(self.text.as_bytes()))
    }
}

/// Each row of a table as all that comes before its last cell, and that cell.
fn aligned<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> impl Iterator<Item = (String, String)> {
    let rows = Vec::from_iter([header.map(str::to_owned)].into_iter().chain(rows));
    let mut widths = [0; N];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width).min(40);
        }
    }
    rows.into_iter().map(move |mut row| {
        let start = row[..N - 1].iter().zip(widths).map(|(cell, width)| format!("  {cell:>width$}"));
        (start.collect::<String>() + "  ", std::mem::take(&mut row[N - 1]))
    })
}

/// Runs `work`. If it is slow and standard error is a terminal, a line there says `what` is going on.
pub fn with_progress<T>(what: impl Display, work: impl FnOnce() -> T) -> T {
    let _line = io::stderr().is_terminal().then(|| ProgressLine::start(escape(&what.to_string())));
    work()
}

struct ProgressLine(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl ProgressLine {
    fn start(what: String) -> Self {
        let (done, wait) = mpsc::channel();
        let started = Instant::now();
        let draw = move || {
            let mut clear = "";
            while wait.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout) {
                // A line that wraps could not be cleared.
                let _ = write!(io::stderr(), "\r{what:.64}... {:.1} s", started.elapsed().as_secs_f64());
                clear = "\r\x1b[K";
            }
            let _ = write!(io::stderr(), "{clear}");
        };
        ProgressLine(thread::Builder::new().spawn(draw).ok().map(|thread| (done, thread)))
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if let Some((done, thread)) = self.0.take() {
            drop(done);
            let _ = thread.join();
        }
    }
}
