//! Turns machine code into text. Both instruction sets are known everywhere, as a profile may be another computer's.

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter, MemorySizeOptions, OpKind};
use object::elf::{EM_AARCH64, EM_X86_64};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

/// One decoded instruction.
pub struct Instruction {
    /// Relative to the library.
    pub address: u32,
    /// In bytes.
    pub size: u32,
    /// With the name of the function that it calls or jumps to.
    pub text: String,
}

#[derive(Clone, Copy)]
pub(super) enum InstructionSet {
    X86_64,
    Aarch64,
}

impl InstructionSet {
    pub(super) fn of_elf(machine: u16) -> Option<Self> {
        match machine {
            EM_X86_64 => Some(Self::X86_64),
            EM_AARCH64 => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// The viewer's names for it, and for its syntax.
    pub(super) fn names(self) -> [&'static str; 2] {
        match self {
            Self::X86_64 => ["x86_64", "Intel"],
            Self::Aarch64 => ["aarch64", "ARM"],
        }
    }

    /// The instructions in `bytes`, which lie at `start`, each with the address that it calls or jumps to.
    pub(super) fn decode(self, bytes: &[u8], start: u32) -> Box<dyn Iterator<Item = (Instruction, Option<u64>)> + '_> {
        match self {
            Self::X86_64 => Box::new(x86_64(bytes, start)),
            Self::Aarch64 => Box::new((start..=u32::MAX).step_by(4).zip(bytes.as_chunks().0).map(aarch64)),
        }
    }
}

/// Close to `objdump -M intel`.
fn x86_64(bytes: &[u8], start: u32) -> impl Iterator<Item = (Instruction, Option<u64>)> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_memory_size_options(MemorySizeOptions::Always);
    Decoder::with_ip(64, bytes, start.into(), DecoderOptions::NONE).into_iter().map_while(move |decoded| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let target = (decoded.op0_kind() == OpKind::NearBranch64).then(|| decoded.near_branch64());
        Some((Instruction { address: decoded.ip().try_into().ok()?, size: decoded.len() as u32, text }, target))
    })
}

fn aarch64((address, bytes): (u32, &[u8; 4])) -> (Instruction, Option<u64>) {
    let instruction = |text| Instruction { address, size: 4, text };
    let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(bytes)) else {
        return (instruction(format!(".inst {:#010x}", u32::from_le_bytes(*bytes))), None);
    };
    let text = decoded.to_string();
    let distance = decoded.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(distance) => Some(*distance),
        _ => None,
    });
    // The decoder spells such an operand, which is the last, as `$+distance`.
    let Some((distance, (head, _))) = distance.zip(text.split_once('$')) else { return (instruction(text), None) };
    let is_page = decoded.opcode == Opcode::ADRP;
    let target = u64::from(if is_page { address & !0xfff } else { address }).wrapping_add_signed(distance);
    (instruction(format!("{head}{target:#x}")), (!is_page).then_some(target))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aarch64_operands_are_addresses_and_unknown_words_keep_their_place() {
        let words = [0x97ff_fffc_u32, 0xffff_ffff, 0xb400_0040, 0xb000_0001, 0xd65f_03c0];
        let bytes = [words.map(u32::to_le_bytes).as_flattened(), &[0; 3]].concat();
        let decoded: Vec<_> = InstructionSet::Aarch64.decode(&bytes, 0x1010).collect();
        let found: Vec<_> = decoded.iter().map(|(one, target)| (one.address, one.text.as_str(), *target)).collect();
        let expected = [
            (0x1010, "bl 0x1000", Some(0x1000)),
            (0x1014, ".inst 0xffffffff", None),
            (0x1018, "cbz x0, 0x1020", Some(0x1020)),
            (0x101c, "adrp x1, 0x2000", None),
            (0x1020, "ret", None),
        ];
        assert_eq!(found, expected);
    }
}
