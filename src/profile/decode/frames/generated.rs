//! Names the code that lies outside every module from the process's perf map, and says why some of it has no name.

use std::io;
use std::time::Duration;

use super::{Code, Lookups};
use crate::buffer::budget::OutOfMemory;
use crate::buffer::layout::Word;
use crate::os::identity::Identity;
use crate::profile::Profile;
use crate::profile::timeline::{Frame, FrameKind};
use crate::symbols::perf_map::{Listing, Owner, PerfMap};

const REPLACED: &str = "[replaced JIT code]";
const HOW_TO_GET_A_MAP: &str = "Have the JIT compiler write a perf map, as with node --perf-basic-prof, wasmtime \
    --profile=perfmap, python -X perf or java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit.";

impl Lookups<'_> {
    pub(super) fn add_generated_code(
        &mut self,
        profile: &Profile,
        map: &mut PerfMap,
        codes: &[Code],
    ) -> Result<(), OutOfMemory> {
        self.budget.take(size_of_val(codes))?;
        let (owner, addresses) = (owner_of(profile), Vec::from_iter(codes.iter().map(|(code, _)| *code)));
        let answers = map.look_up(&owner, &addresses, self.budget);

        let (mut unlisted_samples, mut replaced_samples) = (0, 0);
        for (index, &(code, uses)) in codes.iter().enumerate() {
            let listing = answers.as_ref().map_or(&Listing::Unlisted, |answers| &answers[index].1);
            let frame = match listing {
                Listing::Named(name) => self.stacks.add_frame(Frame::named(FrameKind::JitCode, name)),
                Listing::Replaced => {
                    replaced_samples += uses.samples;
                    self.stacks.add_frame(Frame::named(FrameKind::UnknownCode, REPLACED))
                }
                Listing::Unlisted => {
                    unlisted_samples += uses.samples;
                    self.stacks.add_frame(Frame::named(FrameKind::UnknownCode, &format!("{code:#x}")))
                }
            };
            self.add_chain(code, [frame].into())?;
        }

        let (path, unnamed) = (owner.map_path(), "Much time was spent in generated code that has no names");
        let warning = match answers {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                format!("{path} is not used, so generated code shows as addresses: {error}.")
            }
            _ if !self.is_busy(unlisted_samples + replaced_samples) => return Ok(()),
            Ok(_) if replaced_samples > unlisted_samples => {
                format!("{unnamed}, as {path} lists several functions there and does not say when each was replaced.")
            }
            Ok(_) => format!("{unnamed}, as {path} does not list it. {HOW_TO_GET_A_MAP}"),
            Err(_) => format!("{unnamed}, as there is no {path}. {HOW_TO_GET_A_MAP}"),
        };
        self.found.warnings.push((path, warning));
        Ok(())
    }
}

fn owner_of(profile: &Profile) -> Owner {
    let header = |word| profile.contents.header(word);
    let time = |word| Duration::from_nanos(header(word));
    let user = header(Word::UserPlusOne).checked_sub(1).and_then(|user| u32::try_from(user).ok());
    Owner {
        pid: header(Word::Pid) as u32,
        identity: user.map(|user| Identity { user, start_after_boot: time(Word::ProcessStartAfterBootNs) }),
        start: time(Word::ProcessStartUnixNs),
        last_seen: time(Word::StartUnixNs) + Duration::from_nanos(profile.index().end.max(0) as u64),
    }
}
