//! The frames and stacks of a timeline, and the libraries and categories that they name. Each is held once.

use std::iter;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::State;
use super::table::{Strings, Table};
use crate::buffer::budget::{Budget, SMALL_ALLOCATION};
use crate::symbols::{Binary, breakpad_id, code_id, from_hex};

/// A frame and all its callers. Callers have lower ids.
pub(crate) type StackId = u32;
pub(crate) type FrameId = u32;
pub(crate) type CategoryId = u32;

/// What stands for the stack of a sample that has none.
pub(crate) const NO_STACK: &str = "[no stack]";

/// `Text` is `&str` for callers, and an index into the strings while the frame is stored.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Frame<Text> {
    pub kind: FrameKind,
    pub function: Text,
    /// An index into the libraries, and the address in that library.
    pub place: Option<(u32, u32)>,
    /// 0 for the function that holds the machine code, and more for those that are inlined into it.
    pub inline_depth: u32,
    pub symbol: Option<Symbol<Text>>,
    pub file: Option<Text>,
    pub line: Option<u32>,
    /// Without one, a frame has its caller's.
    pub category: Option<CategoryId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum FrameKind {
    /// A function in a library.
    Code,
    /// A function that was generated at run time, and has its name from a perf map.
    JitCode,
    /// Any other code outside every library. It is named after its address, unless a perf map has several names for it.
    UnknownCode,
    /// A span that was open.
    Label,
    /// The leaf of a thread that was not running, or not sampled.
    State(State),
    /// It stands in for the stack of a wait that the sampler did not see.
    UnseenWait,
    /// It stands in for the outer frames of a stack that could not be walked to its root.
    Cut,
}

impl FrameKind {
    /// Whether it stands for machine code, with or without a name.
    pub fn is_code(self) -> bool {
        matches!(self, Self::Code | Self::JitCode | Self::UnknownCode)
    }
}

/// A function in the machine code.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Symbol<Text> {
    pub address: u32,
    pub size: Option<u32>,
    pub name: Text,
}

impl<Text> Frame<Text> {
    /// A frame that lies in no library.
    pub fn named(kind: FrameKind, function: Text) -> Self {
        Self { kind, function, place: None, inline_depth: 0, symbol: None, file: None, line: None, category: None }
    }

    fn map<New>(self, mut change: impl FnMut(Text) -> New) -> Frame<New> {
        let Self { kind, function, place, inline_depth, symbol, file, line, category } = self;
        let symbol = symbol.map(|Symbol { address, size, name }| Symbol { address, size, name: change(name) });
        Frame { kind, function: change(function), place, inline_depth, symbol, file: file.map(change), line, category }
    }
}

impl Frame<&'static str> {
    pub const UNSEEN_WAIT: Self = Self {
        kind: FrameKind::UnseenWait,
        function: "[wait not sampled]",
        place: None,
        inline_depth: 0,
        symbol: None,
        file: None,
        line: None,
        category: None,
    };

    /// The leaf that shows a state. A running thread needs none.
    pub fn of_state(state: State) -> Option<Self> {
        let name = match state {
            State::Running => return None,
            State::Unsampled => "[running, not sampled]",
            State::WaitingForCpu => "[waiting for a CPU]",
            State::Blocked => "[blocked]",
            State::Stopped => "[process stopped]",
            State::Awaiting => "[awaiting]",
            State::Queued => "[queued]",
        };
        Some(Self::named(FrameKind::State(state), name))
    }
}

/// An executable or a shared library.
#[derive(Clone, Default)]
#[cfg_attr(feature = "open", derive(serde::Deserialize), serde(default, rename_all = "camelCase"))]
pub(crate) struct Library {
    pub name: String,
    pub path: String,
    pub debug_name: String,
    pub debug_path: String,
    pub arch: Option<String>,
    pub breakpad_id: String,
    /// `None` for a binary without a build id.
    pub code_id: Option<String>,
    pub is_main_program: bool,
}

impl Library {
    pub fn new(binary: &Binary, is_main_program: bool) -> Self {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let (name, path) = (text(binary.path.file_name().unwrap_or_default().as_ref()), text(&binary.path));
        Self {
            debug_name: name.clone(),
            debug_path: path.clone(),
            name,
            path,
            arch: Some(std::env::consts::ARCH.to_owned()),
            breakpad_id: breakpad_id(&binary.id),
            code_id: binary.has_build_id.then(|| code_id(&binary.id)),
            is_main_program,
        }
    }

    /// What to look for on this computer.
    pub fn binary(&self) -> Binary {
        // The byte swaps of a Breakpad id undo themselves.
        let fingerprint = || from_hex(&breakpad_id(&from_hex(&self.breakpad_id)));
        let id = self.code_id.as_deref().map_or_else(fingerprint, from_hex);
        Binary {
            also_at: Vec::from_iter((self.debug_path != self.path).then(|| self.debug_path.clone().into())),
            ..Binary::new(self.path.clone().into(), id, self.code_id.is_some())
        }
    }

    /// What a function without a name is called, given its address.
    pub fn name_for_address(&self, address: u32) -> String {
        format!("{}+{address:#x}", self.name)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Category {
    pub name: String,
    /// If a file has chosen one.
    pub color: Option<String>,
    pub subcategory: Option<String>,
}

impl Category {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), color: None, subcategory: None }
    }
}

pub(crate) struct Stacks {
    pub libraries: Vec<Library>,
    categories: Table<Category>,
    strings: Strings,
    frames: Table<Frame<u32>>,
    /// The caller of each stack, and its leaf.
    stacks: Table<(Option<StackId>, FrameId)>,
    /// The text of source files, by their names in `strings`.
    sources: FxHashMap<u32, String>,
    budget: Rc<Budget>,
}

impl Stacks {
    pub fn new(budget: &Rc<Budget>) -> Self {
        Self {
            libraries: Vec::new(),
            categories: Table::new(budget),
            strings: Strings::new(budget),
            frames: Table::new(budget),
            stacks: Table::new(budget),
            sources: FxHashMap::default(),
            budget: budget.clone(),
        }
    }

    pub fn add_category(&mut self, category: &Category) -> CategoryId {
        // A refusal shows when the timeline's budget is checked.
        let _ = self.budget.take(category.name.len() + SMALL_ALLOCATION);
        self.categories.index_of(category)
    }

    pub fn add_frame(&mut self, frame: Frame<&str>) -> FrameId {
        let frame = frame.map(|text| self.strings.index_of(text));
        self.frames.index_of(&frame)
    }

    pub fn find_frame(&self, frame: Frame<&str>) -> Option<FrameId> {
        // No frame has a text with this index.
        self.frames.find(&frame.map(|text| self.strings.find(text).unwrap_or(u32::MAX)))
    }

    pub fn find_stack(&self, caller: Option<StackId>, leaf: FrameId) -> Option<StackId> {
        self.stacks.find(&(caller, leaf))
    }

    /// Returns the index of the library, which is added unless that build of it is there already.
    pub fn add_library(&mut self, library: &Library) -> u32 {
        let is_same = |it: &Library| it.breakpad_id == library.breakpad_id && it.debug_name == library.debug_name;
        let index = self.libraries.iter().position(is_same).unwrap_or_else(|| {
            self.libraries.push(library.clone());
            self.libraries.len() - 1
        });
        index as u32
    }

    /// The same frame at another depth of inlining.
    #[inline]
    pub fn frame_at_depth(&mut self, frame: FrameId, inline_depth: u32) -> FrameId {
        let stored = self.frames.rows()[frame as usize];
        if stored.inline_depth == inline_depth {
            frame
        } else {
            self.frames.index_of(&Frame { inline_depth, ..stored })
        }
    }

    #[inline]
    pub fn add_stack(&mut self, caller: Option<StackId>, leaf: FrameId) -> StackId {
        self.stacks.index_of(&(caller, leaf))
    }

    /// `caller` with one more frame.
    pub fn add_call(&mut self, caller: Option<StackId>, leaf: Frame<&str>) -> StackId {
        let leaf = self.add_frame(leaf);
        self.add_stack(caller, leaf)
    }

    pub fn embed_source(&mut self, file: &str, text: String) {
        self.sources.entry(self.strings.index_of(file)).or_insert(text);
    }

    pub fn remove_sources(&mut self) {
        self.sources.clear();
    }

    /// The text of a source file, if it is embedded.
    pub fn source(&self, file: &str) -> Option<&str> {
        self.sources.get(&self.strings.find(file)?).map(String::as_str)
    }

    /// In the order of their ids.
    pub fn categories(&self) -> &[Category] {
        self.categories.rows()
    }

    /// In the order of their ids.
    pub fn frames(&self) -> impl ExactSizeIterator<Item = Frame<&str>> {
        (0..self.frames.rows().len() as FrameId).map(|frame| self.frame(frame))
    }

    /// The caller and the leaf of each stack, in the order of their ids.
    pub fn stacks(&self) -> &[(Option<StackId>, FrameId)] {
        self.stacks.rows()
    }

    pub fn frame(&self, frame: FrameId) -> Frame<&str> {
        self.frames.rows()[frame as usize].map(|text| self.strings.get(text))
    }

    #[inline]
    pub fn kind_of(&self, frame: FrameId) -> FrameKind {
        self.frames.rows()[frame as usize].kind
    }

    #[inline]
    pub fn is_inlined(&self, frame: FrameId) -> bool {
        self.frames.rows()[frame as usize].inline_depth != 0
    }

    /// Whether two frames have the same function name.
    pub fn have_same_function(&self, one: FrameId, other: FrameId) -> bool {
        self.frames.rows()[one as usize].function == self.frames.rows()[other as usize].function
    }

    #[inline]
    pub fn leaf_id(&self, stack: StackId) -> FrameId {
        self.stacks()[stack as usize].1
    }

    pub fn leaf(&self, stack: StackId) -> Frame<&str> {
        self.frame(self.leaf_id(stack))
    }

    pub fn caller(&self, stack: StackId) -> Option<StackId> {
        self.stacks()[stack as usize].0
    }

    /// `stack` and its callers, up to the root.
    pub fn ancestry(&self, stack: StackId) -> impl Iterator<Item = StackId> {
        iter::successors(Some(stack), |&stack| self.caller(stack))
    }

    /// The frames of `stack`, leaf first.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = Frame<&str>> {
        self.ancestry(stack).map(|stack| self.leaf(stack))
    }
}
