// SPDX-License-Identifier: GPL-2.0

//! The files in the directories of an HCA and of a port.

use super::{HcaDir, PortDir};
use crate::{
    fabric::mad_faults::Fate,
    port::raise,
    value::{Flag, Guid, Number, Shown, Value},
};
use core::fmt::{Display, Write};
use kernel::{
    configfs::{AttributeOperations, Group, ItemType},
    configfs_attrs,
    page::PAGE_SIZE,
    prelude::*,
    str::Formatter,
};
use provider::PortEvent;

fn show(page: &mut [u8], value: impl Display) -> Result<usize> {
    let mut out = Formatter::new(page);
    writeln!(out, "{value}")?;
    Ok(out.bytes_written())
}

fn parse<T: Value>(page: &[u8]) -> Result<T> {
    T::parse(core::str::from_utf8(page)?.trim())
}

/// Defines the files of a directory, whose subdirectories have the type in brackets.
///
/// Each has a number and a name. A file under `fields` shows and sets a field, by the two templates
/// of the macro that is named there; one under `others` has an expression to show, and perhaps one
/// to store `$value`.
macro_rules! files {
    ($dir:ident $([$child:ident])?, $this:ident, $value:ident;
     $(fields $field:ident { $($field_id:literal $field_name:ident: $($path:ident).+;)* })*
     others { $($id:literal $name:ident: $show:expr $(, $store:expr)?;)* }) => {
        files!(@all $dir $([$child])?, $this, $value;
            $($($field_id $field_name:
                Shown($field!($this, $($path).+)), $field!($this, $($path).+ = $value);)*)*
            $($id $name: $show $(, $store)?;)*);
    };
    (@all $dir:ident $([$child:ident])?, $this:ident, $value:ident;
     $($id:literal $name:ident: $show:expr $(, $store:expr)?;)*) => {
        $(#[vtable]
        impl AttributeOperations<$id> for $dir {
            type Data = $dir;

            #[allow(unused_variables)]
            fn show($this: &$dir, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
                show(page, $show)
            }

            $(fn store($this: &$dir, page: &[u8]) -> Result {
                let $value = parse(page)?;
                $store
            })?
        })*

        impl $dir {
            pub(super) fn item_type() -> &'static ItemType<Group<$dir>, $dir> {
                configfs_attrs! {
                    container: Group<$dir>,
                    data: $dir,
                    $(child: $child,)?
                    attributes: [$($name: $id,)*],
                }
            }
        }
    };
}

macro_rules! hca_setting {
    ($dir:ident, $name:ident) => {
        $dir.get(|settings| settings.$name)
    };
    ($dir:ident, $name:ident = $value:ident) => {
        $dir.set(|settings| settings.$name = $value)
    };
}

macro_rules! hca_fault {
    ($dir:ident, $name:ident) => {
        $dir.faults().$name
    };
    ($dir:ident, $name:ident = $value:ident) => {
        $dir.change_faults(|faults| faults.$name = $value)
    };
}

files! {
    HcaDir[PortDir], dir, value;
    fields hca_setting {
        0 ports: ports;
        1 link_layer: link_layer;
        2 dma: dma;
        3 srq: srq;
        4 max_sge: max_sge;
        5 max_srq_sge: max_srq_sge;
        6 warn_on_misuse: warn_on_misuse;
        7 checksum: checksum;
        8 checksum_needs_lso: checksum_needs_lso;
        9 tso: tso;
        10 block_loopback: block_loopback;
        11 moderation: moderation;
        12 vfs: functions;
        13 send_queue_blocks: send_queue_blocks;
        14 flow_steering: flow_steering;
        15 driver_id: driver_id;
        16 enhanced: enhanced;
        17 netdev_queues: netdev_queues;
        18 netdev_channels: netdev_channels;
    }
    fields hca_fault {
        20 fault_hold_completions: held;
        21 fault_silence: silent;
        22 fault_lose_events: lost_events;
        23 fault_verb: verb;
        24 fault_refuse_over: refuse_over;
    }
    others {
        30 node_guid:
            Shown(Guid(dir.place.bus.with(|fabric, _| fabric.node_guid(dir.place.id)))),
            dir.set(|settings| settings.node_guid = Some(value));
        31 enable: Shown(Flag(dir.device.lock().is_some())), dir.enable(value);
        32 fault_hard_irq:
            Shown(Flag(dir.faults().hard_irq)),
            dir.change_faults(|faults| Flag(faults.hard_irq) = value);
        33 fault_slow_pkey_us:
            dir.faults().pkey_delay,
            dir.change_faults(|faults| Number::<0, 100_000>(faults.pkey_delay) = value);
        35 fault_hold_reset:
            Shown(Flag(dir.faults().hold_reset)),
            dir.change_faults(|faults| Flag(faults.hold_reset) = value);
        34 fault_clear:
            0,
            dir.change_faults(|faults| {
                if let Flag(true) = value {
                    *faults = Default::default();
                }
            });
    }
}

macro_rules! port_setting {
    ($dir:ident, $($path:ident).+) => {
        $dir.with(|fabric, _, port| fabric[port].settings.$($path).+)
    };
    ($dir:ident, $($path:ident).+ = $value:ident) => {
        $dir.set(|fabric, _, port| fabric[port].settings.$($path).+ = $value)
    };
}

macro_rules! port_fault {
    ($dir:ident, $($path:ident).+) => {
        $dir.with(|fabric, _, port| fabric[port].faults.$($path).+)
    };
    ($dir:ident, $($path:ident).+ = $value:ident) => {
        $dir.change_faults(|faults| faults.$($path).+ = $value)
    };
}

macro_rules! unanswered_message {
    ($dir:ident, $name:ident) => {
        port_fault!($dir, management.$name)
    };
    ($dir:ident, $name:ident = $value:ident) => {
        Fate::unanswered($value).and_then(|fate| port_fault!($dir, management.$name = fate))
    };
}

files! {
    PortDir, dir, value;
    fields port_setting {
        0 width: abilities.width;
        1 speed: abilities.speed;
        2 mtu: abilities.mtu;
        3 cap_mask: abilities.cap_mask;
        4 cap_mask2: abilities.cap_mask2;
        5 local_port_info: local_port_info;
        6 verbs_speed: verbs_speed;
        7 pkey_events: pkey_events;
    }
    fields port_fault {
        10 fault_rc_stall: rc_stall;
        11 fault_hold_sends: hold_sends;
        12 fault_send_error: send_error;
        13 fault_corrupt: corrupt;
        14 fault_drop_over: drop_over;
        15 fault_sa_join: management.sa_join;
        16 fault_sa_send_only: management.sa_send_only;
        17 fault_sa_leave: management.sa_leave;
        18 fault_sa_group: management.sa_group;
        19 fault_sa_path: management.sa_path;
        20 fault_cm_req: management.cm_req;
        21 fault_cm_rep: management.cm_rep;
        26 fault_hold_sl: hold_sl;
        27 fault_fail_path_send: management.fail_path_send;
        28 fault_width: cable.limits.width;
        29 fault_speed: cable.limits.speed;
    }
    fields unanswered_message {
        22 fault_cm_rtu: cm_rtu;
        23 fault_cm_rej: cm_rej;
        24 fault_cm_dreq: cm_dreq;
        25 fault_cm_drep: cm_drep;
    }
    others {
        30 guid: Shown(Guid(dir.with(|fabric, _, port| fabric.port_guid(port))));
        31 state: Shown(dir.with(|fabric, _, port| fabric[port].end.state));
        32 cable:
            Shown(port_setting!(dir, cable)),
            dir.set(|fabric, queues, port| fabric.set_cable(queues, port, value));
        33 alias_guid:
            Shown(port_setting!(dir, alias)),
            dir.set(|fabric, queues, port| fabric.set_alias(queues, port, value));
        34 vf_settings: dir.with(|fabric, _, port| fabric.functions(port));
        35 fault_rc_empty_ms:
            dir.with(|fabric, queues, port| fabric.rc_empty_for(queues, port)),
            dir.set(|fabric, queues, port| fabric.set_rc_empty(queues, port, value));
        36 fault_clear:
            0,
            dir.change_faults(|faults| {
                if let Flag(true) = value {
                    *faults = Default::default();
                }
            });
        37 reregister:
            0,
            dir.set(|_, queues, port| {
                if let Flag(true) = value {
                    raise(queues, port, PortEvent::Reregister);
                }
            });
        38 pkey:
            "INDEX KEY",
            dir.with(|fabric, queues, port| fabric.set_pkey(queues, port, value));
        40 fault_loss:
            port_fault!(dir, cable.loss),
            dir.change_faults(|faults| Number::<0, 100>(faults.cable.loss) = value);
        41 fault_errors:
            port_fault!(dir, cable).error_rate(),
            dir.set(|fabric, queues, port| fabric.set_error_rate(queues, port, value));
        39 inject:
            "QPN HEX [LENGTH]",
            dir.with(|fabric, queues, port| fabric.inject(queues, port, &value));
    }
}
