//! What the checks in fuzz/ cannot reach through the API.

use std::path::Path;
use std::time::Duration;

use crate::Profile;
use crate::buffer::copy::{Contents, Source};
use crate::profile::window::WindowStart;

impl Source for &[u8] {
    fn len(&self) -> usize {
        <[u8]>::len(self)
    }

    fn read(&self, offset: usize, out: &mut [u8]) -> Option<()> {
        self.get(offset..)?.get(..out.len()).map(|bytes| out.copy_from_slice(bytes))
    }
}

/// Decodes as a snapshot that began at the tick `until` would, and as a trigger at the tick of `trigger`.
pub fn decode(bytes: &[u8], until: Option<u64>, trigger: Option<(Duration, u64)>) -> Option<Profile> {
    let profile = Profile::new(Contents::read(&bytes).ok()?, until).ok()?;
    Some(match trigger {
        Some((before, tick)) => profile.starting(WindowStart { before, tick }),
        None => profile,
    })
}

/// Keeps an export from opening the files that a recording names, and from spending its time on their symbols.
pub fn without_binaries(mut profile: Profile) -> Profile {
    for binary in profile.catalog.modules.iter_mut().map(|module| &mut module.binary) {
        binary.path = Path::new("/nonexistent").join(binary.path.file_name().unwrap_or_default());
        binary.also_at.clear();
        binary.id.iter_mut().for_each(|byte| *byte = !*byte);
    }
    profile
}

/// The readers of the variables' values. Those of sizes and times also serve the command.
pub mod values {
    pub use crate::control::env::values::{count, duration, flag, list, path, sampling, signal, size};
}

#[cfg(all(not(portable), target_arch = "x86_64"))]
pub mod walker {
    use std::marker::PhantomData;

    use crate::buffer::wire::stack::MAX_FRAMES;
    use crate::os::cpu::Registers;
    use crate::stack::{self, Bounds, Frame, OwnStack, RemoteStack, UNKNOWN_FP};

    /// The outcome of a walk.
    #[derive(Debug, Default, PartialEq)]
    pub struct Walk {
        /// The code and stack pointer of each frame, from the root.
        pub frames: Vec<(u64, u64)>,
        /// Why the root is missing, as the recording spells it.
        pub cut: Option<u8>,
    }

    /// The stack walker, which remembers its last walk.
    pub struct Walker {
        walker: Box<stack::Walker>,
        bounds: Bounds,
        remote: RemoteStack,
        _stays_on_its_thread: PhantomData<*const ()>,
    }

    impl Default for Walker {
        fn default() -> Self {
            stack::prepare();
            // SAFETY: all zeros is a walker that remembers nothing.
            let walker = unsafe { Box::<stack::Walker<[Frame; 2 * MAX_FRAMES]>>::new_zeroed().assume_init() };
            Self {
                walker,
                bounds: Bounds::default(),
                remote: RemoteStack::new(false),
                _stays_on_its_thread: PhantomData,
            }
        }
    }

    impl Walker {
        /// Keeps the next walk from taking over frames of the last.
        pub fn forget(&mut self) {
            self.walker.forget();
        }

        /// How many frames of the last walk lie outside the place `sp`, or hold it.
        pub fn depth_of(&self, sp: u64) -> usize {
            self.walker.depth_of(sp, |_| true).unwrap_or(0)
        }

        /// Walks as an event does. Also returns how many frames from the root it holds to be as in the last walk.
        ///
        /// # Safety
        /// No memory may be unmapped meanwhile.
        pub unsafe fn walk(&mut self, [pc, sp, fp]: [u64; 3], limit: usize) -> (Walk, usize) {
            // SAFETY: the bounds have never left this thread.
            let mut memory = unsafe { OwnStack::new(&mut self.bounds, sp, true) };
            let same = self.walker.walk(Registers { pc, sp, fp }, limit, &mut memory);
            (self.last(), same)
        }

        /// Walks as the sampler does for a blocked thread, whose frame pointer it does not know.
        pub fn walk_blocked(&mut self, pc: u64, sp: u64, limit: usize) -> Walk {
            self.forget();
            self.remote.forget_stack();
            self.walker.walk(Registers { pc, sp, fp: UNKNOWN_FP }, limit, &mut self.remote);
            self.last()
        }

        fn last(&self) -> Walk {
            let frames = self.walker.frames().iter().map(|frame| (frame.code, frame.sp)).collect();
            Walk { frames, cut: self.walker.cut().map(|cut| cut as u8) }
        }
    }
}
