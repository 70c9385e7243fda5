// SPDX-License-Identifier: GPL-2.0

//! Access to the fields of commands, by the names that the kernel's `mlx5_ifc.h` gives them.
//!
//! That header describes each bit of a big-endian layout as one byte of a C structure, so a
//! member's offset and size are the field's position and width in bits.

#[allow(dead_code, nonstandard_style, unsafe_code, clippy::all)]
pub mod layout {
    include!(concat!(env!("OUT_DIR"), "/ifc.rs"));
}

/// A run of bits in a command.
#[derive(Clone, Copy)]
pub struct Field {
    start: usize,
    width: usize,
}

impl Field {
    /// The function is never called. Only the size of its result matters.
    pub const fn new<S, F>(start: usize, _member: fn(&S) -> &F) -> Self {
        let width = size_of::<F>();
        Self { start, width }
    }

    /// The bytes that hold the field.
    pub fn bytes(self) -> std::ops::Range<usize> {
        self.start / 8..(self.start + self.width).div_ceil(8)
    }

    /// How many bits of its last byte come after the field.
    fn shift(self) -> usize {
        self.bytes().end * 8 - self.start - self.width
    }

    fn mask(self) -> u128 {
        (1 << self.width) - 1
    }

    fn surroundings(self, data: &[u8]) -> u128 {
        let bytes = data[self.bytes()].iter();
        bytes.fold(0, |word, byte| (word << 8) | u128::from(*byte))
    }

    pub fn get(self, data: &[u8]) -> u64 {
        ((self.surroundings(data) >> self.shift()) & self.mask()) as u64
    }

    pub fn set(self, data: &mut [u8], value: u64) {
        let others = self.surroundings(data) & !(self.mask() << self.shift());
        let word = others | ((u128::from(value) & self.mask()) << self.shift());
        let bytes = &mut data[self.bytes()];
        bytes.copy_from_slice(&word.to_be_bytes()[16 - bytes.len()..]);
    }
}

/// `field!(qpc.primary_address_path.rlid)` is that [`Field`] of a QP context.
macro_rules! field {
    ($layout:ident $(. $member:ident)+) => {
        $crate::ifc::Field::new(
            std::mem::offset_of!($crate::ifc::layout::$layout, $($member).+),
            |all: &$crate::ifc::layout::$layout| &all$(.$member)+,
        )
    };
}

/// Reads a field of up to 32 bits.
macro_rules! get {
    ($data:expr, $($path:ident).+) => { get64!($data, $($path).+) as u32 };
}

macro_rules! get64 {
    ($data:expr, $($path:ident).+) => { field!($($path).+).get(&$data[..]) };
}

/// `set!(data, qpc { pd: 1, state: 2 })` writes fields of one layout.
macro_rules! set {
    ($data:expr, $layout:ident { $($($member:ident).+ : $value:expr),+ $(,)? }) => {{
        $(field!($layout$(.$member)+).set(&mut $data[..], $value as u64);)+
    }};
}

/// The bytes from a field to the end of the data, which include any list that follows the field.
macro_rules! from {
    ($data:expr, $($path:ident).+) => { $data[field!($($path).+).bytes().start..] };
}

/// The bytes of a field that is a string or a layout of its own.
macro_rules! bytes {
    ($data:expr, $($path:ident).+) => { $data[field!($($path).+).bytes()] };
}

/// Big-endian numbers at byte offsets, for the formats that the header does not describe.
pub trait BigEndian {
    fn array<const N: usize>(&self, at: usize) -> [u8; N];
    fn put(&mut self, at: usize, bytes: &[u8]);

    fn be16(&self, at: usize) -> u16 {
        u16::from_be_bytes(self.array(at))
    }
    fn be32(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.array(at))
    }
    fn be64(&self, at: usize) -> u64 {
        u64::from_be_bytes(self.array(at))
    }
    fn put16(&mut self, at: usize, value: u16) {
        self.put(at, &value.to_be_bytes());
    }
    fn put32(&mut self, at: usize, value: u32) {
        self.put(at, &value.to_be_bytes());
    }
    fn put64(&mut self, at: usize, value: u64) {
        self.put(at, &value.to_be_bytes());
    }
}

impl BigEndian for [u8] {
    fn array<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|i| self[at + i])
    }

    fn put(&mut self, at: usize, bytes: &[u8]) {
        self[at..at + bytes.len()].copy_from_slice(bytes);
    }
}
