// SPDX-License-Identifier: GPL-2.0

//! A generic netlink family that dumps the state of a driver's devices, and tells of changes.

mod message;

pub use message::{notify, Value};

use crate::device::{Device, Driver, FamilyRef, Ref};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed, Release},
        rcu,
    },
};
use message::{Header, FAMILY, MARK};

/// A driver that reports its state.
pub trait Status: Driver {
    /// The family's name, shorter than 16 bytes.
    const FAMILY: &'static CStr;
    /// The name of its multicast group, likewise.
    const GROUP: &'static CStr;
    /// The numbers of its commands, at most eight.
    const COMMANDS: &'static [u8];
    /// The attributes that a request may have, which are numbered below 64 and hold 64 bits.
    const FILTERS: &'static [u16];

    /// Adds a device's records that follow [`Records::position`], in the order of their positions.
    /// It is called again after each error of [`Records::add`]. Anyone may ask. May sleep.
    fn report(dev: &Device<Self>, records: &mut Records) -> Result;
}

const MAX_COMMANDS: usize = 8;
const MAX_ATTRIBUTE: usize = 63;

/// The place of a record among those of its device. It is above zero, and does not depend on which
/// other records exist, so a dump neither repeats nor misses one while others come and go.
pub type Position = [u64; 4];

/// One part of a dump.
///
/// # Invariants
///
/// The pointers are those of a `dumpit` call in progress.
pub struct Records {
    skb: *mut sys::sk_buff,
    callback: *mut sys::netlink_callback,
    position: Position,
}

impl Records {
    /// The header of an answer to the dump's request.
    fn header(&self, command: u8) -> Header {
        // SAFETY: By the invariant, a dump is in progress and its callback is live.
        let sys::netlink_callback { skb, nlh, .. } = unsafe { *self.callback };
        Header {
            // SAFETY: Netlink holds the request's buffer until the dump ends.
            port: unsafe { sys::sys_netlink_portid(skb) },
            // SAFETY: The dump keeps its request, in which the header lies.
            sequence: unsafe { (*nlh).nlmsg_seq },
            flags: sys::NLM_F_MULTI as c_int,
            command,
        }
    }

    /// The command that is being answered.
    pub fn command(&self) -> u8 {
        // SAFETY: By the invariant a dump is in progress, and it keeps its request.
        unsafe { sys::sys_genl_dump_command(self.callback) }
    }

    /// An attribute of the request, if it has that one.
    pub fn requested(&self, attribute: u16) -> Option<u64> {
        let mut value = 0;
        // SAFETY: By the invariant a dump is in progress, and it keeps its request.
        unsafe { sys::sys_genl_dump_u64(self.callback, attribute.into(), &mut value) }
            .then_some(value)
    }

    /// The position of the device's last record that has been sent, or zero.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Adds a message, unless the dump is past its position. Fails when this part is full.
    pub fn add<'a>(
        &mut self,
        position: Position,
        command: u8,
        attributes: impl IntoIterator<Item = (u16, Value<'a>)>,
    ) -> Result {
        if position <= self.position {
            return Ok(());
        }
        // SAFETY: By the invariant the buffer is lent for writing, to a dump of the family.
        unsafe { message::append(self.skb, self.header(command), attributes) }?;
        self.position = position;
        Ok(())
    }
}

/// The registered family. A module can make one, once.
pub struct Registration<T: Status> {
    _family: FamilyRef<T>,
}

impl<T: Status> Registration<T> {
    const OPS: &'static [sys::genl_ops; MAX_COMMANDS] = &{
        let mut ops = [sys::genl_ops {
            dumpit: Some(Self::dump),
            // SAFETY: Null pointers and clear flags are valid.
            ..unsafe { core::mem::zeroed() }
        }; MAX_COMMANDS];
        // With too many commands, this fails at compile time.
        let mut index = 0;
        while index < T::COMMANDS.len() {
            ops[index].cmd = T::COMMANDS[index];
            index += 1;
        }
        ops
    };

    const POLICY: &'static [sys::nla_policy; MAX_ATTRIBUTE + 1] = &{
        // SAFETY: Every field of `nla_policy` is valid as zero, which refuses the attribute.
        let mut policy: [sys::nla_policy; MAX_ATTRIBUTE + 1] = unsafe { core::mem::zeroed() };
        let mut index = 0;
        while index < T::FILTERS.len() {
            policy[T::FILTERS[index] as usize].type_ = sys::NLA_U64 as u8;
            index += 1;
        }
        policy
    };

    const GROUP: &'static sys::genl_multicast_group = &{
        let (mut name, text) = ([0; 16], T::GROUP.to_bytes_with_nul());
        // With too long a name, this fails at compile time.
        let mut index = 0;
        while index < text.len() {
            name[index] = text[index];
            index += 1;
        }
        sys::genl_multicast_group { name, flags: 0 }
    };

    /// Registers it for the devices of `family`.
    pub fn new(module: &'static ThisModule, family: FamilyRef<T>) -> Result<Self> {
        static USED: AtomicFlag = AtomicFlag::new(false);

        let mut raw = sys::genl_family {
            version: 1,
            maxattr: MAX_ATTRIBUTE as c_uint,
            policy: Self::POLICY.as_ptr(),
            n_ops: T::COMMANDS.len() as u8,
            ops: Self::OPS.as_ptr(),
            n_mcgrps: 1,
            mcgrps: Self::GROUP,
            module: module.as_ptr().cast(),
            ..Default::default()
        };
        let name = T::FAMILY.to_bytes_with_nul();
        raw.name
            .get_mut(..name.len())
            .ok_or(EINVAL)?
            .copy_from_slice(name);
        raw.set_netnsok(1);
        raw.set_parallel_ops(1);
        if USED.xchg(true, Relaxed) {
            return Err(EBUSY);
        }
        // SAFETY: `USED` lets only one call get here, and the core has not seen the family.
        unsafe { FAMILY.0.get().write(raw) };
        // SAFETY: The family is complete and static, and `drop` unregisters it.
        to_result(unsafe { sys::genl_register_family(FAMILY.0.get()) })?;
        MARK.store(family.0.sysfs_group.addr(), Release);
        Ok(Self { _family: family })
    }

    /// The first of our devices in `namespace` from `index` on, which is moved to it.
    ///
    /// # Safety
    ///
    /// `namespace` is live.
    unsafe fn next(namespace: *mut sys::net, index: &mut c_ulong) -> Option<Ref<T>> {
        let _rcu = rcu::read_lock();
        loop {
            // SAFETY: By this function's contract the namespace is live, and RCU is held.
            let dev = unsafe { sys::sys_next_netdev(namespace, index) };
            if dev.is_null() {
                return None;
            }
            let mark = MARK.load(Relaxed);
            // SAFETY: RCU keeps what the look-up found, and its groups are fixed at registration.
            if mark != 0 && unsafe { (*dev).sysfs_groups[0] }.addr() == mark {
                // SAFETY: The mark is cleared a grace period before its group can be freed, so a
                // listed device that has it is a registered one of `T`.
                return Some(unsafe { Device::<T>::from_raw(dev) }.hold());
            }
            *index += 1;
        }
    }

    /// # Safety
    ///
    /// Only generic netlink may call this.
    unsafe extern "C" fn dump(
        skb: *mut sys::sk_buff,
        callback: *mut sys::netlink_callback,
    ) -> c_int {
        let context = sys::member!(netlink_callback.args).of(callback);
        // SAFETY: The callback's context is six words that start zeroed, and is ours to use.
        let [index, saved @ .., _] = unsafe { &mut *context };
        // SAFETY: Netlink lends the message, which belongs to the socket that asked.
        let socket = unsafe { (*skb).sk };
        // SAFETY: Netlink calls a dump on behalf of that socket, which is live meanwhile.
        let namespace = unsafe { sys::sock_net(socket) };
        let mut next = *index as c_ulong;
        // SAFETY: The socket keeps its namespace.
        while let Some(dev) = unsafe { Self::next(namespace, &mut next) } {
            if next != *index as c_ulong {
                (*index, *saved) = (next as c_long, [0; 4]);
            }
            let mut records = Records {
                skb,
                callback,
                position: saved.map(|word| word as u64),
            };
            let result = T::report(&dev, &mut records);
            *saved = records.position.map(|word| word as c_long);
            // SAFETY: Netlink lends the message.
            let len = unsafe { (*skb).len } as c_int;
            match result {
                Ok(()) => {}
                // The part is full. Given its length, netlink sends it and calls again.
                Err(error) if error == EMSGSIZE && len > 0 => return len,
                Err(error) => return error.to_errno(),
            }
            next += 1;
        }
        0
    }
}

impl<T: Status> Drop for Registration<T> {
    fn drop(&mut self) {
        MARK.store(0, Relaxed);
        rcu::synchronize_rcu();
        // SAFETY: `new` registered the family, and only this unregisters it.
        unsafe { sys::genl_unregister_family(FAMILY.0.get()) };
    }
}
