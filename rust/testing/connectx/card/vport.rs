// SPDX-License-Identifier: GPL-2.0

//! The card's one port, as the driver queries it and as the subnet manager sets it.

use crate::{
    ifc::BigEndian,
    packet::{Gid, MAX_MTU},
};
use anyhow::{bail, Context, Result};
use subnet::{
    link::{End, State, Width},
    smp::{self, Attribute, PKeys},
    wire::mtu_bytes,
};

/// The subtypes of a port's event. None says that the subnet manager has changed.
#[derive(Clone, Copy)]
pub enum Change {
    Down = 1,
    Active = 4,
    Initialised = 5,
    Lid = 6,
    PKey = 7,
    Guid = 8,
    Reregister = 9,
}

pub struct Vport {
    pub node_guid: u64,
    pub port: End,
    pub(super) description: Attribute,
    /// The GUIDs after the port's own.
    pub(super) aliases: [u64; 7],
    pub(super) pkeys: PKeys,
}

impl Vport {
    pub fn new(index: usize) -> Self {
        Self::with_guid(0x0002_c903_00c0_0000 + 0x100 * index as u64)
    }

    fn with_guid(node_guid: u64) -> Self {
        Self {
            node_guid,
            port: End::default(),
            description: smp::description("emulated ConnectX-4"),
            aliases: [0; 7],
            pkeys: PKeys::default(),
        }
    }

    pub fn reset(&mut self) {
        *self = Self::with_guid(self.node_guid);
    }

    pub fn port_guid(&self) -> u64 {
        self.node_guid.wrapping_add(1)
    }

    pub fn gid(&self, index: usize) -> Option<Gid> {
        let guid = [self.port_guid()]
            .into_iter()
            .chain(self.aliases)
            .nth(index)?;
        [self.port.prefix, guid.to_be_bytes()]
            .concat()
            .try_into()
            .ok()
    }

    pub fn has_gid(&self, gid: &Gid) -> bool {
        gid.be64(8) != 0
            && (0..)
                .map_while(|index| self.gid(index))
                .any(|own| own == *gid)
    }

    pub fn pkeys(&self) -> impl Iterator<Item = u16> + '_ {
        self.pkeys.0.into_iter()
    }

    pub fn pkey(&self, index: u32) -> Result<u16> {
        self.pkeys()
            .nth(index as usize)
            .with_context(|| format!("there is no P_Key index {index}"))
    }

    pub fn set_link(&mut self, state: State) -> Change {
        self.port.state = state;
        if state == State::Down {
            Change::Down
        } else {
            Change::Initialised
        }
    }

    pub fn query(&self, output: &mut [u8]) {
        let port = &self.port;
        set!(
            bytes!(output, query_hca_vport_context_out.hca_vport_context),
            hca_vport_context {
                has_smi: 1,
                port_physical_state: port.physical_state(),
                port_state: port.state,
                vport_state: port.state,
                system_image_guid: self.node_guid,
                node_guid: self.node_guid,
                port_guid: self.port_guid(),
                cap_mask1: port.as_driver_sees().0,
                cap_mask1_field_select: u32::MAX,
                lid: port.lid,
                lmc: port.lmc,
                subnet_timeout: port.subnet_timeout,
                sm_lid: port.sm_lid,
                sm_sl: port.sm_sl,
            }
        );
    }

    /// Changes the port's capabilities, such as the bit that says a subnet manager runs there.
    pub fn modify(&mut self, input: &[u8]) {
        let new = &bytes!(input, modify_hca_vport_context_in.hca_vport_context);
        let selected = get!(new, hca_vport_context.cap_mask1_field_select);
        let kept = self.port.host_capabilities & !selected;
        self.port.host_capabilities = kept | (get!(new, hca_vport_context.cap_mask1) & selected);
    }

    pub fn query_gid(&self, input: &[u8], output: &mut [u8]) -> Result<()> {
        let gid = self.gid(get!(input, query_hca_vport_gid_in.gid_index) as usize);
        set!(output, query_hca_vport_gid_out { gids_num: 1 });
        from!(output, query_hca_vport_gid_out.gid).put(0, &gid.context("there is no such GID")?);
        Ok(())
    }

    pub fn query_pkey(&self, input: &[u8], output: &mut [u8]) -> Result<()> {
        let value = self.pkey(get!(input, query_hca_vport_pkey_in.pkey_index))?;
        set!(
            from!(output, query_hca_vport_pkey_out.pkey),
            pkey { pkey: value }
        );
        Ok(())
    }

    pub fn access_register(&mut self, input: &[u8], output: &mut [u8]) -> Result<()> {
        const PMTU: u32 = 0x5003;
        const PTYS: u32 = 0x5004;
        const PORT_COUNTERS: u32 = 0x5008;
        const PVLC: u32 = 0x500f;
        const NODE_DESCRIPTION: u32 = 0x6001;
        const HOST_ENDIANNESS: u32 = 0x7004;

        let is_write = get!(input, access_register_in.op_mod) == 0;
        let data = &mut from!(output, access_register_out.register_data);
        match (get!(input, access_register_in.register_id), is_write) {
            (PMTU, false) => set!(
                data,
                pmtu_reg {
                    max_mtu: MAX_MTU,
                    admin_mtu: MAX_MTU,
                    oper_mtu: mtu_bytes(self.port.mtu)
                }
            ),
            (PTYS, false) => set!(
                data,
                ptys_reg {
                    ib_link_width_oper: match self.port.width() {
                        Width::X1 => 1,
                        Width::X2 => 2,
                        _ => 4,
                    },
                    ib_proto_oper: self.port.speed()
                }
            ),
            (PVLC, false) => set!(
                data,
                pvlc_reg {
                    vl_hw_cap: 1,
                    vl_admin: 1,
                    vl_operational: 1
                }
            ),
            (NODE_DESCRIPTION, false) => data.put(0, &self.description),
            (NODE_DESCRIPTION, true) => {
                self.description = from!(input, access_register_in.register_data).array(0)
            }
            // The card keeps none of the counters of a physical port, so they stay at zero.
            (PORT_COUNTERS, false) | (HOST_ENDIANNESS, true) => {}
            (register, _) => bail!("register {register:#x} cannot be accessed that way"),
        }
        Ok(())
    }
}
