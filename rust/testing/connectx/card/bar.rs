// SPDX-License-Identifier: GPL-2.0

//! The registers in BAR 0: the initialisation segment, and the doorbells in the UAR pages.

use super::{objects::Kind, Card, Phase};
use crate::ifc::BigEndian;
use anyhow::{bail, Context, Result};

const FIRMWARE_REVISION: usize = 0x00;
const INTERFACE_REVISION: usize = 0x04;
const COMMAND_QUEUE_HIGH: usize = 0x10;
const COMMAND_QUEUE_LOW: usize = 0x14;
const COMMAND_DOORBELL: usize = 0x18;
const INITIALISING: usize = 0x1fc;
const HEALTH_SEVERITY: usize = 0x238;
const HEALTH_SYNDROME: usize = 0x23c;
const CLOCK_HIGH: usize = 0x1000;
const CLOCK_LOW: usize = 0x1004;
const HEALTH_COUNTER: usize = 0x1010;

/// The interface's state shares a register with the command queue's address.
const INTERFACE_DISABLED: u32 = 0x100;
const INTERFACE_RESET: u32 = 0x700;
/// 32 command slots of 64 bytes.
const LOG_COMMAND_QUEUE: u32 = 0x56;

const UAR_SIZE: usize = 0x1000;
const ARM_CQ: usize = 0x20;
const ARM_EQ: usize = 0x40;
const UPDATE_EQ: usize = 0x48;
const SEND_DOORBELLS: usize = 0x800;

/// The QP or SQ with this number has new work.
pub struct Doorbell(pub u32);

impl Card {
    fn register(&self, offset: usize) -> u32 {
        const RESET_IS_SUPPORTED: u32 = 1 << 30;
        const NEEDS_RESET_CRITICAL: u32 = 0x8200_0000;
        const FIRMWARE_ERROR: u32 = 0x0001_0000;

        match (offset, self.context.phase) {
            // Version 12.28.0 and command interface 5.
            (FIRMWARE_REVISION, _) => (28 << 16) | 12,
            (INTERFACE_REVISION, _) => 5 << 16,
            (COMMAND_QUEUE_LOW, Phase::Disabled) => INTERFACE_DISABLED | LOG_COMMAND_QUEUE,
            (COMMAND_QUEUE_LOW, _) => LOG_COMMAND_QUEUE,
            (INITIALISING, _) => RESET_IS_SUPPORTED,
            (HEALTH_SEVERITY, Phase::Failed) => NEEDS_RESET_CRITICAL,
            (HEALTH_SYNDROME, Phase::Failed) => FIRMWARE_ERROR,
            (CLOCK_HIGH, _) => (self.clock() >> 32) as u32,
            (CLOCK_LOW, _) => self.clock() as u32,
            (HEALTH_COUNTER, phase) if phase != Phase::Failed => {
                (self.clock() >> 16) as u32 & 0xff_ffff
            }
            _ => 0,
        }
    }

    pub fn read_bar(&self, offset: usize, data: &mut [u8]) {
        let word = self.register(offset & !3).to_be_bytes();
        data.fill(0);
        for (byte, value) in data.iter_mut().zip(&word[offset % 4..]) {
            *byte = *value;
        }
    }

    pub fn write_bar(&mut self, offset: usize, data: &[u8]) -> Result<Option<Doorbell>> {
        let context = &mut self.context;
        match (offset, data.len(), context.phase) {
            (COMMAND_QUEUE_LOW, 4, _) if data.be32(0) & INTERFACE_RESET == INTERFACE_RESET => {
                self.reset()
            }
            (COMMAND_QUEUE_HIGH, 4, Phase::Disabled | Phase::Starting) => {
                context.command_queue = u64::from(data.be32(0)) << 32;
            }
            (COMMAND_QUEUE_LOW, 4, Phase::Disabled | Phase::Starting) => {
                context.command_queue |= u64::from(data.be32(0) & !0xfff);
                context.phase = Phase::Starting;
            }
            // The driver cannot know at once that the card has failed or was reset.
            (_, _, Phase::Disabled | Phase::Failed) => {}
            (COMMAND_DOORBELL, 4, _) => self.run_commands(data.be32(0))?,
            _ => {
                return self
                    .write_uar(offset, data)
                    .with_context(|| format!("a write at {offset:#x}"))
            }
        }
        Ok(None)
    }

    fn write_uar(&mut self, offset: usize, data: &[u8]) -> Result<Option<Doorbell>> {
        self.context
            .objects
            .require((Kind::Uar, (offset / UAR_SIZE) as u32))?;
        match (offset % UAR_SIZE, data.len()) {
            (ARM_CQ, 8) => self.arm_cq(data.be32(4), data.be32(0))?,
            (ARM_EQ, 4) => self.update_eq(data.be32(0), true)?,
            (UPDATE_EQ, 4) => self.update_eq(data.be32(0), false)?,
            // The doorbell is a copy of the start of the last work request.
            (SEND_DOORBELLS.., 8) => return self.ring(data.be32(4) >> 8).map(Some),
            (_, len) => bail!("there is no register of {len} bytes there"),
        }
        Ok(None)
    }

    fn ring(&mut self, number: u32) -> Result<Doorbell> {
        self.counters.send_posts += 1;
        match self.context.qps.get(&number) {
            Some(qp) => qp.require_postable()?,
            None => self.context.channels.require_postable(number)?,
        }
        Ok(Doorbell(number))
    }
}
