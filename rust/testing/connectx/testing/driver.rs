// SPDX-License-Identifier: GPL-2.0

//! Just enough of a driver to work one card through its registers. The card sends to its own LID.

use crate::{
    card::cq::Syndrome,
    fabric::Fabric,
    ifc::{layout::*, BigEndian},
    memory::Memory,
};
use subnet::link::State;

const PAGE: u64 = 4096;
const COMMAND_QUEUE: u64 = PAGE;
const LID: u16 = 5;
const QKEY: u32 = 0xb1b;
/// Each send and receive queue has this many entries, and the CQ twice as many.
pub const LOG_DEPTH: u32 = 3;

pub struct Driver {
    pub fabric: Fabric,
    free: u64,
    uar: u32,
    pub pd: u32,
    pub cq: u32,
    pub key: u32,
    /// The addresses of the CQ's entries and of its consumer counter.
    cq_buffer: (u64, u64),
    polled: u32,
}

pub struct Qp {
    pub number: u32,
    buffer: u64,
    records: u64,
    is_datagram: bool,
    sends: u16,
    receives: u16,
}

/// A completion: whether it is that of a receive, and its length or why it failed.
pub type Completion = (bool, Result<u32, u8>);

pub fn failed(is_receive: bool, syndrome: Syndrome) -> Completion {
    (is_receive, Err(syndrome as u8))
}

impl Driver {
    pub fn new() -> Self {
        let mut fabric = Fabric::new(1).unwrap();
        fabric.cards[0].memory.map(0, 1 << 20, None).unwrap();
        let mut driver = Self {
            fabric,
            free: 4 * PAGE,
            uar: 0,
            pd: 0,
            cq: 0,
            key: 0,
            cq_buffer: (0, 0),
            polled: 0,
        };
        driver.write(0x10, &[0; 4]);
        driver.write(0x14, &(COMMAND_QUEUE as u32).to_be_bytes());
        driver.command(MLX5_CMD_OP_INIT_HCA, 0, |_| {}).unwrap();
        driver
    }

    /// A driver with an active port, a CQ and a key.
    pub fn ready() -> Self {
        let mut driver = Self::new();
        driver.activate_port();
        driver.uar = driver.command(MLX5_CMD_OP_ALLOC_UAR, 0, |_| {}).unwrap();
        driver.pd = driver.command(MLX5_CMD_OP_ALLOC_PD, 0, |_| {}).unwrap();
        let (uar, pd) = (driver.uar, driver.pd);
        let [events, entries, record] = [(); 3].map(|()| driver.page());
        let eq = driver.command(MLX5_CMD_OP_CREATE_EQ, 0, |input| {
            set!(input, create_eq_in { eq_context_entry.log_eq_size: 6, eq_context_entry.uar_page: uar });
            from!(input, create_eq_in.pas).put64(0, events);
        });
        let cq = driver.command(MLX5_CMD_OP_CREATE_CQ, 0, |input| {
            set!(
                bytes!(input, create_cq_in.cq_context),
                cqc {
                    log_cq_size: LOG_DEPTH + 1,
                    dbr_addr: record,
                    c_eqn_or_apu_element: eq.unwrap()
                }
            );
            from!(input, create_cq_in.pas).put64(0, entries);
        });
        let key = driver.command(MLX5_CMD_OP_CREATE_MKEY, 0, |input| {
            set!(
                bytes!(input, create_mkey_in.memory_key_mkey_entry),
                mkc {
                    length64: 1,
                    lw: 1,
                    pd: pd
                }
            );
        });
        driver
            .memory()
            .write(entries, &[0xf1; PAGE as usize])
            .unwrap();
        (driver.cq, driver.key, driver.cq_buffer) =
            (cq.unwrap(), key.unwrap() << 8, (entries, record));
        driver
    }

    fn activate_port(&mut self) {
        let port = &mut self.fabric.cards[0].vport.port;
        port.lid = LID;
        port.state = State::Active;
        self.fabric.switch.ends[0].state = State::Active;
    }

    fn memory(&self) -> &Memory {
        &self.fabric.cards[0].memory
    }

    fn page(&mut self) -> u64 {
        self.free += PAGE;
        self.free
    }

    fn write(&mut self, offset: usize, data: &[u8]) {
        self.fabric.write_bar(0, offset, data);
    }

    pub fn violations(&self) -> u64 {
        self.fabric.cards[0].violations
    }

    /// Runs a command on an object. Returns the number in its output, or its status.
    pub fn command(
        &mut self,
        opcode: u32,
        object: u32,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<u32, u8> {
        let (mut input, mut slot) = ([0; 16 + 512], [0; 64]);
        input.put16(0, opcode as u16);
        input.put32(8, object);
        fill(&mut input);
        slot.put32(4, input.len() as u32);
        slot.put64(8, 2 * PAGE);
        slot.put(16, &input[..16]);
        slot.put32(56, 16);
        slot[63] = 1;
        self.memory().write(2 * PAGE, &input[16..]).unwrap();
        self.memory().write(COMMAND_QUEUE, &slot).unwrap();
        self.write(0x18, &1u32.to_be_bytes());
        let slot: [u8; 64] = self.memory().array(COMMAND_QUEUE).unwrap();
        assert_eq!(slot[63], 0, "the card has handed the slot back");
        if slot[32] == 0 {
            Ok(slot.be32(40))
        } else {
            Err(slot[32])
        }
    }

    pub fn create_qp(&mut self, service: u32) -> Qp {
        let (buffer, records, pd, cq) = (self.page(), self.page(), self.pd, self.cq);
        let number = self.command(MLX5_CMD_OP_CREATE_QP, 0, |input| {
            set!(
                bytes!(input, create_qp_in.qpc),
                qpc {
                    st: service,
                    pd: pd,
                    cqn_snd: cq,
                    cqn_rcv: cq,
                    dbr_addr: records,
                    log_rq_size: LOG_DEPTH,
                    log_rq_stride: 2,
                    log_sq_size: LOG_DEPTH + 1,
                }
            );
            from!(input, create_qp_in.pas).put64(0, buffer);
        });
        Qp {
            number: number.unwrap(),
            buffer,
            records,
            is_datagram: service == MLX5_QPC_ST_UD,
            sends: 0,
            receives: 0,
        }
    }

    /// Takes a QP to RTS. An RC QP is connected to `peer`, and retries once.
    pub fn start(&mut self, qp: &Qp, peer: u32) {
        for opcode in [
            MLX5_CMD_OP_RST2INIT_QP,
            MLX5_CMD_OP_INIT2RTR_QP,
            MLX5_CMD_OP_RTR2RTS_QP,
        ] {
            let result = self.command(opcode, qp.number, |input| {
                set!(bytes!(input, rst2init_qp_in.qpc), qpc {
                    q_key: QKEY, mtu: 5, remote_qpn: peer, retry_count: 1, rnr_retry: 1, min_rnr_nak: 1,
                    primary_address_path.rlid: LID, primary_address_path.ack_timeout: 1,
                });
            });
            result.unwrap();
        }
    }

    fn data_segment(&self, len: u32) -> [u8; 16] {
        let mut segment = [0; 16];
        segment.put32(0, len);
        segment.put32(4, self.key);
        segment.put64(8, 1 << 19);
        segment
    }

    pub fn post_receive(&mut self, qp: &mut Qp, len: u32) {
        let mut entry = [0; 64];
        entry.put(0, &self.data_segment(len));
        entry.put32(20, 0x100);
        let index = u64::from(qp.receives) % (1 << LOG_DEPTH);
        self.memory().write(qp.buffer + index * 64, &entry).unwrap();
        qp.receives += 1;
        self.memory()
            .write(qp.records, &u32::from(qp.receives).to_be_bytes())
            .unwrap();
    }

    /// Posts a signalled send. A datagram goes to the QP that sends it.
    pub fn post_send(&mut self, qp: &mut Qp, len: u32) {
        let mut wqe = vec![0; if qp.is_datagram { 64 } else { 16 }];
        if qp.is_datagram {
            wqe.put32(16, QKEY);
            wqe.put32(24, qp.number);
            wqe.put16(30, LID);
        }
        wqe.extend(self.data_segment(len));
        let units = wqe.len() as u32 / 16;
        wqe.put32(0, (u32::from(qp.sends) << 8) | 0x0a);
        wqe.put32(4, (qp.number << 8) | units);
        wqe[11] = 0x08;
        let index = (1 << LOG_DEPTH) + u64::from(qp.sends) % (2 << LOG_DEPTH);
        self.memory().write(qp.buffer + index * 64, &wqe).unwrap();
        qp.sends += units.div_ceil(4) as u16;
        self.memory()
            .write(qp.records + 4, &u32::from(qp.sends).to_be_bytes())
            .unwrap();
        self.write(self.uar as usize * 4096 + 0x800, &wqe[..8]);
    }

    /// Lets the timers run for longer than any of these tests sets them.
    pub fn wait(&mut self) {
        for _ in 0..10 {
            std::thread::sleep(std::time::Duration::from_millis(1));
            self.fabric.run_due_timers(std::time::Instant::now());
        }
    }

    pub fn poll(&mut self) -> Vec<Completion> {
        let (entries, record) = self.cq_buffer;
        let mut completions = Vec::new();
        loop {
            let (lap, index) = (
                self.polled >> (LOG_DEPTH + 1),
                self.polled % (2 << LOG_DEPTH),
            );
            let cqe: [u8; 64] = self
                .memory()
                .array(entries + u64::from(index) * 64)
                .unwrap();
            completions.push(match (cqe[63] >> 4, u32::from(cqe[63] & 1) == lap & 1) {
                (0xf, _) | (_, false) => return completions,
                (kind @ (0xd | 0xe), _) => (kind == 0xe, Err(cqe[55])),
                (kind, _) => (kind == 2, Ok(cqe.be32(44))),
            });
            self.polled += 1;
            self.memory()
                .write(record, &self.polled.to_be_bytes())
                .unwrap();
        }
    }
}
