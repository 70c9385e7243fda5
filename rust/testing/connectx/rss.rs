// SPDX-License-Identifier: GPL-2.0

//! Receive side scaling: the hash by which a TIR picks a receive queue.

use crate::{
    ifc::layout::{MLX5_RX_HASH_FN_INVERTED_XOR8, MLX5_RX_HASH_FN_TOEPLITZ},
    ip::Layout,
};

/// Bits of a TIR's selected fields.
const ADDRESSES: u32 = 0b0011;
const PORTS: u32 = 0b1100;

/// Bits of a completion's hash type.
const OVER_ADDRESSES: u8 = 0b0000_0100;
const OVER_PORTS: u8 = 0b0100_0000;

#[derive(Clone, Copy, Default)]
pub struct Hash {
    pub value: u32,
    /// Which fields were hashed, as a completion reports it.
    pub kind: u8,
}

pub fn toeplitz(key: &[u8], input: &[u8]) -> u32 {
    let bit = |bytes: &[u8], at: usize| u32::from(bytes[at / 8] >> (7 - at % 8)) & 1;
    let mut window = (0..32).fold(0, |window, at| (window << 1) | bit(key, at));
    let mut hash = 0;
    for at in 0..input.len() * 8 {
        hash ^= window * bit(input, at);
        window = (window << 1) | bit(key, at + 32);
    }
    hash
}

/// Hashes the fields that the TIR context selects.
pub fn hash(tir: &[u8], datagram: &[u8], layout: &Layout) -> Hash {
    let selected = get!(tir, tirc.rx_hash_field_selector_outer.selected_fields);
    let addresses = Some(&datagram[layout.addresses.clone()]).filter(|_| selected & ADDRESSES != 0);
    let ports = layout.ports(datagram).filter(|_| selected & PORTS != 0);

    let (mut input, mut kind) = (Vec::new(), 0);
    for (pair, flag) in [(addresses, OVER_ADDRESSES), (ports, OVER_PORTS)] {
        let Some(pair) = pair else { continue };
        kind |= flag;
        if get!(tir, tirc.rx_hash_symmetric) == 0 {
            input.extend(pair);
        } else {
            let (source, destination) = pair.split_at(pair.len() / 2);
            input.extend(source.iter().zip(destination).map(|(a, b)| a | b));
            input.extend(source.iter().zip(destination).map(|(a, b)| a ^ b));
        }
    }
    let value = match get!(tir, tirc.rx_hash_fn) {
        MLX5_RX_HASH_FN_TOEPLITZ => toeplitz(&bytes!(tir, tirc.rx_hash_toeplitz_key), &input),
        MLX5_RX_HASH_FN_INVERTED_XOR8 => input.iter().fold(0, |a, b| a ^ b).reverse_bits().into(),
        _ => 0,
    };
    Hash { value, kind }
}
