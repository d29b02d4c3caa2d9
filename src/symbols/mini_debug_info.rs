//! MiniDebugInfo: an ELF file with the symbols that a stripped library does not export, packed with xz into its section
//! `.gnu_debugdata`. Only the feature `cli` brings the decoder.

use gimli::{EndianSlice, LittleEndian, Reader};

/// Anything that unpacks to more than this is ignored.
const LARGEST: u64 = 256 << 20;

pub(super) struct MiniDebugInfo<'a> {
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    packed: &'a [u8],
    /// After unpacking.
    pub size: usize,
}

impl<'a> MiniDebugInfo<'a> {
    pub fn new(packed: &'a [u8]) -> Option<Self> {
        let size = unpacked_size(packed).filter(|&size| size <= LARGEST)? as usize;
        Some(Self { packed, size })
    }

    #[cfg(feature = "cli")]
    pub fn unpack(mut self) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.size];
        lzma_rs::xz_decompress(&mut self.packed, &mut bytes.as_mut_slice()).ok()?;
        Some(bytes)
    }

    #[cfg(not(feature = "cli"))]
    pub fn unpack(self) -> Option<Vec<u8>> {
        None
    }
}

/// The sum of the sizes in the stream's index. The decoder holds a whole block in memory before it writes any of it, so
/// a limit on its output would come too late.
fn unpacked_size(stream: &[u8]) -> Option<u64> {
    let (rest, footer) = stream.split_last_chunk::<12>()?;
    let index_size = 4 * (u32::from_le_bytes(*footer[4..].first_chunk()?) as usize + 1);
    let index = rest.get(rest.len().checked_sub(index_size)?..)?.strip_prefix(&[0])?;
    let mut index = EndianSlice::new(index, LittleEndian);
    (0..index.read_uleb128().ok()?).try_fold(0_u64, |sum, _| {
        let (_packed, unpacked) = (index.read_uleb128().ok()?, index.read_uleb128().ok()?);
        sum.checked_add(unpacked)
    })
}
