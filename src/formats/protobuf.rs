//! The two wire types of protocol buffers that pprof uses. A crate for them would add to every default build.

#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn number(mut self, field: u64, value: u64) -> Self {
        self.push_number(field, value);
        self
    }

    pub fn push_number(&mut self, field: u64, value: u64) {
        self.varint(field << 3);
        self.varint(value);
    }

    pub fn numbers(mut self, field: u64, values: impl IntoIterator<Item = u64>) -> Self {
        let mut packed = Message::default();
        values.into_iter().for_each(|value| packed.varint(value));
        self.push(field, &packed.0);
        self
    }

    #[cfg(feature = "push")]
    pub fn bytes(mut self, field: u64, bytes: &[u8]) -> Self {
        self.push(field, bytes);
        self
    }

    /// Adds a string or an encoded message.
    pub fn push(&mut self, field: u64, bytes: &[u8]) {
        self.varint(field << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}
