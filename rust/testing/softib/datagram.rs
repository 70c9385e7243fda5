// SPDX-License-Identifier: GPL-2.0

//! The unreliable datagram service, which QP0 and QP1 use too (IBA 9.8.3).

use crate::{
    counters::Counter,
    fabric::{hca::Attachment, Datagram, Fabric, PortId, Queues, GIDS},
    switch::Lane,
};
use provider::{
    GlobalRoute, Grh, Mad, Origin, Payload, QpId, QpKind, ReceiveError, SendRequest, Status,
};
use subnet::{
    smp::PKEYS,
    wire::{Fields, FIRST_MULTICAST_LID, MASK_24, PERMISSIVE_LID},
};

/// The Q_Key of QP1.
const GSI_QKEY: u32 = 0x8001_0000;

/// In a request's Q_Key, this asks for the QP's own.
const OWN_QKEY: u32 = 1 << 31;

/// Where the destination GID is in a global route header.
const GRH_DESTINATION: usize = 24;

impl Fabric {
    /// Builds the global route header of a packet with a payload of `len` bytes (IBA 8.3).
    fn grh(&self, from: PortId, route: &GlobalRoute, len: u32) -> Grh {
        const VERSION: u32 = 6 << 28;
        const TRANSPORT_HEADERS_AND_CRC: u32 = 24;
        const NEXT_HEADER: u8 = 0x1b;

        let class = u32::from(route.traffic_class) << 20;
        let padded = len.wrapping_add(TRANSPORT_HEADERS_AND_CRC + 3) & !3;
        let mut grh = [0; size_of::<Grh>()];
        grh.put(
            0,
            &(VERSION | class | (route.flow_label & 0xf_ffff)).to_be_bytes(),
        );
        grh.put16(4, padded as u16);
        grh.put(6, &[NEXT_HEADER, route.hop_limit]);
        grh.put(8, &self.gid(from, route.source_index).unwrap_or_default());
        grh.put(GRH_DESTINATION, &route.gid);
        grh
    }

    /// Sends a datagram. Its loss on the way is no error of the send.
    ///
    /// `verified` is what a receiver that checks its checksums will find.
    #[inline(always)]
    pub(crate) fn send_datagram(
        &mut self,
        queues: &mut Queues<'_>,
        id: QpId,
        send: &SendRequest,
        payload: Payload<'_>,
        verified: bool,
    ) -> Option<Status> {
        let qp = self.qp(id)?;
        let (from, address) = (qp.port, &send.address);
        let port = &self[from];
        let (pkey_index, qkey) = match qp.kind {
            QpKind::Gsi => (send.pkey_index, GSI_QKEY),
            _ => (qp.attr.pkey_index, qp.attr.qkey),
        };
        let pkey = send.netdev_pkey.or_else(|| port.pkeys.get(pkey_index));
        let Some(pkey) = pkey.filter(|_| address.port == from.number()) else {
            return Some(Status::LocalOperation);
        };
        if !port.end.can_send(send.len) {
            return Some(Status::LocalLength);
        }

        let grh = address.global.map(|route| self.grh(from, &route, send.len));
        let packet = Datagram {
            lid: address.lid,
            qpn: send.qpn & MASK_24,
            qkey: if send.qkey & OWN_QKEY != 0 {
                qkey
            } else {
                send.qkey
            },
            pkey,
            origin: Origin {
                qpn: qp.qpn,
                lid: port.end.lid | port.end.path_bits(address.path_bits.into()),
                sl: address.sl,
                solicited: send.solicited,
                verified,
                grh: grh.as_ref(),
                ..Default::default()
            },
            payload,
        };
        let lane = Lane::Data(send.len);
        let outcome = if qp.kind != QpKind::Ud {
            if qp.failing {
                return Some(Status::LocalOperation);
            }
            self.count(from, Counter::MadsSent);
            let outcome = self.send_mad(queues, id, from, &packet, lane);
            if self.qp(id)?.failing {
                return None;
            }
            outcome
        } else {
            self.count(from, Counter::UdSent);
            self.send_data(queues, from, &packet, lane)
        };
        if let Err(cause) = outcome {
            self.count(from, cause);
        }
        Some(Status::Success)
    }

    fn send_mad(
        &mut self,
        queues: &mut Queues<'_>,
        id: QpId,
        from: PortId,
        packet: &Datagram<'_>,
        lane: Lane,
    ) -> Result<(), Counter> {
        let mut mad = [0; size_of::<Mad>()];
        queues.read_send(id, &mut mad);
        if packet.origin.qpn == 0 {
            return self.send_smp(queues, from, packet.lid, &mut mad);
        }
        let to = self.route(from, packet.lid, lane)?;
        let translated = self.translate_mtu(from, to, &mut mad).then_some(mad);
        let translated = translated
            .as_ref()
            .map(|mad| packet.with(packet.origin.grh, mad));
        let packet = translated.as_ref().unwrap_or(packet);
        self.fail_path_send(queues, id, from, &mad);
        if !self.intercept(queues, from, to, packet, &mut mad) {
            self.deliver(queues, to, packet);
        }
        Ok(())
    }

    #[inline(always)]
    fn send_data(
        &mut self,
        queues: &mut Queues<'_>,
        from: PortId,
        packet: &Datagram<'_>,
        lane: Lane,
    ) -> Result<(), Counter> {
        if packet.lid < FIRST_MULTICAST_LID {
            let to = self.route(from, packet.lid, lane)?;
            self.deliver(queues, to, packet);
            return Ok(());
        }
        let addressed = packet.lid != PERMISSIVE_LID && packet.qpn == MASK_24;
        let grh = packet.origin.grh.filter(|_| addressed);
        let gid = grh.ok_or(Counter::DropNoRoute)?.bytes(GRH_DESTINATION);
        let group = Attachment::new(QpId::default(), &gid, packet.lid);

        // The switch sends nothing back by the port it came in by; the HCA loops it itself.
        lane.cross(&self[from].end, &self[from].switch_end)?;
        self.deliver_multicast(queues, from, group, packet);
        for to in self
            .switch
            .members(packet.lid)
            .filter_map(PortId::at_switch_port)
            .filter(|to| *to != from)
        {
            match lane.cross(&self[to].switch_end, &self[to].end) {
                Ok(()) => self.deliver_multicast(queues, to, group, packet),
                Err(cause) => self.count(from, cause),
            }
        }
        Ok(())
    }

    /// Gives a packet to each QP of a port that is attached to a group, named with the lowest QP.
    fn deliver_multicast(
        &mut self,
        queues: &mut Queues<'_>,
        to: PortId,
        group: Attachment,
        packet: &Datagram<'_>,
    ) {
        let first = self[to.hca()]
            .attachments
            .partition_point(|other| *other < group);
        for index in first..self[to.hca()].attachments.len() {
            let attachment = self[to.hca()].attachments.get(index);
            let Some(&Attachment { qp, .. }) =
                attachment.filter(|other| (other.lid, other.gid) == (group.lid, group.gid))
            else {
                break;
            };
            let Some(member) = self.qp(qp).filter(|qp| qp.port == to) else {
                continue;
            };
            let own = member.qpn == packet.origin.qpn && self[to].end.has_lid(packet.origin.lid);
            let counter = match own && member.block_loopback {
                true => Counter::LoopbacksBlocked,
                false => self.receive_datagram(queues, to, qp, packet, 0),
            };
            self.count(to, counter);
        }
    }

    /// Gives a unicast packet that has arrived at a port to its QP.
    #[inline]
    pub(crate) fn deliver(&mut self, queues: &mut Queues<'_>, to: PortId, packet: &Datagram<'_>) {
        let port = &self[to];
        let qp = match packet.qpn {
            // Only the management lane leads to QP0.
            0 => port.qp0.filter(|_| packet.origin.qpn == 0),
            1 => port.qp1,
            qpn => self[to.hca()].find_qp(qpn),
        };
        let path_bits = port.end.path_bits(packet.lid) as u8;
        let for_another = |grh: &Grh| {
            (0..GIDS).all(|index| self.gid(to, index) != Some(grh.bytes(GRH_DESTINATION)))
        };
        let counter = match qp {
            _ if packet.origin.grh.is_some_and(for_another) => Counter::DropGid,
            Some(qp) => self.receive_datagram(queues, to, qp, packet, path_bits),
            None => Counter::DropNoQp,
        };
        self.count(to, counter);
    }

    /// Checks a packet's keys and receives it. Returns what to count it as.
    #[inline]
    fn receive_datagram(
        &mut self,
        queues: &mut Queues<'_>,
        to: PortId,
        id: QpId,
        packet: &Datagram<'_>,
        path_bits: u8,
    ) -> Counter {
        let Some(qp) = self
            .qp(id)
            .filter(|qp| qp.port == to && qp.attr.state.receives())
        else {
            return Counter::DropNoQp;
        };
        let admits = |index: &u16| self[to].pkeys.admits(*index, packet.pkey);
        let (pkey_index, qkey, received) = match qp.kind {
            QpKind::Ud => {
                let index = Some(qp.attr.pkey_index).filter(admits);
                (index, qp.attr.qkey, Counter::UdReceived)
            }
            QpKind::Gsi => (
                (0..PKEYS as u16).find(admits),
                GSI_QKEY,
                Counter::MadsReceived,
            ),
            QpKind::Smi => (Some(0), packet.qkey, Counter::MadsReceived),
            QpKind::Rc => return Counter::DropNoQp,
        };
        let Some(pkey_index) = pkey_index else {
            return Counter::DropPKey;
        };
        if qkey != packet.qkey {
            return Counter::DropQKey;
        }
        let origin = Origin {
            path_bits,
            pkey_index: pkey_index as u8,
            verified: packet.origin.verified && self[to.hca()].settings.checksum.0,
            ..packet.origin
        };
        // Where a QP may have a network device, every datagram has been copied.
        let diverted = match packet.payload {
            Payload::Bytes(bytes) if packet.lid < FIRST_MULTICAST_LID => {
                queues.receive_on_netdev(id, bytes)
            }
            _ => None,
        };
        match diverted.unwrap_or_else(|| queues.receive(id, packet.payload, &origin)) {
            Ok(()) => {
                if origin.verified {
                    self.count(to, Counter::ChecksumsVerified);
                }
                received
            }
            Err(ReceiveError::Empty) => Counter::DropNoBuffer,
            Err(ReceiveError::TooLong | ReceiveError::BadKey) => Counter::DropBadBuffer,
        }
    }
}
