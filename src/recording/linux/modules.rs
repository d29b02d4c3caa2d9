//! Tells a recording of the modules that its stacks run through, by the protocol of `recording::catalog`.

use crate::buffer::cells::blob;
use crate::buffer::wire::stack;
use crate::os::elf::FileId;
use crate::recording::session::Session;
use crate::stack::modules;
use crate::sync::atomic::Ordering::{Acquire, Release};

impl Session {
    pub(in super::super) fn publish_permanent_modules(&self) {
        for (index, module) in modules::permanent().iter().enumerate() {
            let addresses = &module.image.addresses;
            self.publish_module(index, [addresses.start, addresses.end], &module.id, &module.path);
        }
    }

    /// Publishes the module of a frame, if that was loaded after the program started.
    #[inline(always)]
    pub(in super::super) fn publish_module_of(&self, code: u64) {
        if let Some(module) = modules::late_index(code) {
            self.publish_late_module(module);
        }
    }

    pub(in super::super) fn publish_late_modules(&self) {
        modules::all_late().for_each(|(index, _)| self.publish_late_module(index));
    }

    #[cold]
    fn publish_late_module(&self, index: usize) {
        if let Some(module) = modules::late(index).filter(|module| module.published.load(Acquire) != self.id) {
            let start = stack::RELATIVE | (index as u64) << 32;
            if self.publish_module(
                modules::permanent().len() + index,
                [start, start + (1 << 32)],
                module.id(),
                module.path(),
            ) {
                module.published.store(self.id, Release);
            }
        }
    }

    /// Returns whether there was room. `codes` is the range of the codes that the module's frames have.
    fn publish_module(&self, index: usize, codes: [u64; 2], id: &FileId, path: &[u8]) -> bool {
        let published = self.publish(blob::MODULE, index as u32, |blob| {
            blob.bytes(codes.map(u64::to_le_bytes).as_flattened())?;
            blob.bytes(&[id.is_build_id.into()])?;
            blob.text(id.bytes())?;
            blob.text(path)
        });
        published.is_some()
    }
}
