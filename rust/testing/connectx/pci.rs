// SPDX-License-Identifier: GPL-2.0

//! A card's PCI configuration space. QEMU itself emulates the BARs and MSI-X.

use crate::ifc::BigEndian;

pub const CONFIG_SIZE: usize = 256;
pub const BAR_SIZE: u64 = 1 << 20;
pub const VECTORS: usize = 16;

const COMMAND: usize = 0x04;
const EXPRESS: usize = 0x60;
const MSIX: usize = 0x9c;
/// The byte of Device Control whose top bit starts a function level reset.
const RESET: usize = EXPRESS + 9;

/// Little-endian values, by their offset.
const REGISTERS: &[(usize, u32)] = &[
    // Mellanox, ConnectX-4.
    (0x00, 0x1013_15b3),
    // The status says that there are capabilities.
    (COMMAND, 0x0010_0000),
    // An InfiniBand controller.
    (0x08, 0x0207_0000),
    // BAR 0 is 64 bits wide and prefetchable.
    (0x10, 0x0000_000c),
    (0x2c, 0x0001_15b3),
    (0x34, EXPRESS as u32),
    // An endpoint that has function level reset, on a link of 16 lanes at 8 GT/s.
    (EXPRESS, 0x0002_0010 | ((MSIX as u32) << 8)),
    (EXPRESS + 0x04, 0x1000_0000),
    (EXPRESS + 0x0c, 0x0000_0103),
    (EXPRESS + 0x10, 0x0103_0000),
    (EXPRESS + 0x2c, 0x0000_000e),
    // The table of vectors and their pending bits are in BAR 0.
    (MSIX, 0x0000_0011 | ((VECTORS as u32 - 1) << 16)),
    (MSIX + 4, 0x2000),
    (MSIX + 8, 0x3000),
];

pub struct Config([u8; CONFIG_SIZE]);

impl Config {
    pub fn new() -> Self {
        let mut space = [0; CONFIG_SIZE];
        for (offset, value) in REGISTERS {
            space.put(*offset, &value.to_le_bytes());
        }
        Self(space)
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) {
        data.copy_from_slice(&self.0[offset..offset + data.len()]);
    }

    /// Returns whether the write asks for a function level reset.
    pub fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let mut reset = false;
        for (at, byte) in (offset..).zip(data) {
            if at == RESET {
                reset = byte & 0x80 != 0;
            } else if at == COMMAND || at == COMMAND + 1 {
                self.0[at] = *byte;
            }
        }
        reset
    }
}
