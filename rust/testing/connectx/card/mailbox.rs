// SPDX-License-Identifier: GPL-2.0

//! The command queue: slots of 64 bytes, whose input and output continue in chains of mailboxes.

use super::{objects::Refusal, Card};
use crate::{ifc::BigEndian, memory::Memory};
use anyhow::{ensure, Context, Result};

/// Offsets in a slot.
const INPUT_LEN: usize = 4;
const INPUT_MAILBOX: usize = 8;
const INPUT: usize = 16;
const OUTPUT: usize = 32;
const OUTPUT_MAILBOX: usize = 48;
const OUTPUT_LEN: usize = 56;
const OWNER: usize = 63;

/// How much of the input and of the output is in the slot.
const INLINE: usize = 16;
const MAILBOX_DATA: usize = 512;
const NEXT_MAILBOX: u64 = 560;

/// Input and output are padded to the largest layout, so every field of a command can be reached.
const PADDED: usize = 4096 + INLINE;
const MAX_LEN: usize = 1 << 20;

const BAD_PARAMETER: u8 = 0x03;

/// The addresses of the mailboxes that hold `len` bytes.
fn chain(memory: &Memory, first: u64, len: usize) -> Result<Vec<u64>> {
    ensure!(
        (8..=MAX_LEN).contains(&len),
        "a command has a length of {len}"
    );
    let (mut mailboxes, mut next) = (Vec::new(), first);
    for _ in 0..len.saturating_sub(INLINE).div_ceil(MAILBOX_DATA) {
        ensure!(next != 0, "a command's chain of mailboxes is too short");
        mailboxes.push(next);
        next = u64::from_be_bytes(memory.array(next + NEXT_MAILBOX)?);
    }
    Ok(mailboxes)
}

impl Card {
    /// Runs the command in each slot whose bit is set.
    pub(super) fn run_commands(&mut self, slots: u32) -> Result<()> {
        (0..32)
            .filter(|slot| slots & (1 << slot) != 0)
            .try_for_each(|slot| self.run_slot(slot))
    }

    fn run_slot(&mut self, index: u32) -> Result<()> {
        let address = self.context.command_queue + u64::from(index) * 64;
        let mut slot: [u8; 64] = self.memory.array(address)?;
        ensure!(
            slot[OWNER] & 1 == 1,
            "command slot {index} belongs to the driver"
        );

        let len = slot.be32(INPUT_LEN) as usize;
        let mailboxes = chain(&self.memory, slot.be64(INPUT_MAILBOX), len)?;
        let mut input = vec![0; len.max(PADDED)];
        input.put(0, &slot[INPUT..][..INLINE.min(len)]);
        for (mailbox, data) in mailboxes
            .iter()
            .zip(input[INLINE..len.max(INLINE)].chunks_mut(MAILBOX_DATA))
        {
            self.memory.read(*mailbox, data)?;
        }

        let len = slot.be32(OUTPUT_LEN) as usize;
        let mailboxes = chain(&self.memory, slot.be64(OUTPUT_MAILBOX), len)?;
        let mut output = vec![0; len.max(PADDED)];
        // The driver polls for the command that creates the queue of these events.
        let wants_event = self.has_command_events();
        self.run_command(&input, &mut output);
        for (mailbox, data) in mailboxes
            .iter()
            .zip(output[INLINE..len.max(INLINE)].chunks(MAILBOX_DATA))
        {
            self.memory.write(*mailbox, data)?;
        }

        slot.put(OUTPUT, &output[..INLINE]);
        slot[OWNER] = 0;
        self.memory.hand_over(address, &slot)?;
        if wants_event {
            self.report_command(index)?;
        }
        Ok(())
    }

    fn run_command(&mut self, input: &[u8], output: &mut [u8]) {
        let opcode = input.be16(0);
        let Err(error) = self.execute(opcode.into(), input, output) else {
            return;
        };
        output.fill(0);
        match error.downcast::<Refusal>() {
            Ok(refusal) => output[0] = refusal as u8,
            Err(error) => {
                output[0] = BAD_PARAMETER;
                self.check(Err(error).context(format!("command {opcode:#x}")));
            }
        }
    }
}
