// SPDX-License-Identifier: GPL-2.0

//! Cutting a large packet up and joining it again, for the tests and the fuzzer.

use proto::{
    frame::EtherType,
    merge::{Limit, Run},
    segment::{Headers, Share},
};

/// The ones' complement sum of native-endian words.
pub fn sum(bytes: &[u8]) -> u32 {
    let word = |pair: &[u8]| u16::from_ne_bytes([pair[0], *pair.get(1).unwrap_or(&0)]);
    bytes.chunks(2).map(|pair| u32::from(word(pair))).sum()
}

/// A large packet, and the size of its segments.
#[derive(Clone, Debug)]
pub struct Burst {
    pub protocol: EtherType,
    pub headers: Vec<u8>,
    pub payload: Vec<u8>,
    pub size: usize,
}

impl Burst {
    pub fn cut(&self) -> Vec<Vec<u8>> {
        let shape = Headers::parse(self.protocol, &self.headers).unwrap();
        let template = shape.template(&self.headers).unwrap();
        let count = self.payload.len().div_ceil(self.size);
        let segment = |(index, bytes): (usize, &[u8])| {
            let mut packet = self.headers.clone();
            let share = Share {
                index: index as u16,
                offset: (index * self.size) as u32,
                len: bytes.len() as u16,
                last: index + 1 == count,
                sum: sum(bytes),
            };
            template.adapt(&mut packet, share).unwrap();
            packet.extend(bytes);
            packet
        };
        let segments = self.payload.chunks(self.size).enumerate();
        segments.map(segment).collect()
    }

    /// Joins as many of the first packets as will join.
    pub fn join(protocol: EtherType, packets: &[Vec<u8>], limit: Limit) -> Option<Self> {
        let (mut run, mut payload) = (Run::new(protocol, &packets[0], limit)?, Vec::new());
        for packet in packets {
            let Some(next) = run
                .accepts(protocol, packet, Some(sum))
                .filter(|_| run.is_open())
            else {
                break;
            };
            run.add(next);
            payload.extend(&packet[run.shape().size()..]);
        }
        let mut headers = packets[0][..run.shape().size()].to_vec();
        run.finish(&mut headers).unwrap();
        Some(Self {
            protocol,
            headers,
            payload,
            size: run.segments().1.into(),
        })
    }
}
