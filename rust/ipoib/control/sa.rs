// SPDX-License-Identifier: GPL-2.0

//! What all requests to the subnet administrator have in common.

use super::pass::Pass;
use crate::counters::Counter;
use core::fmt;
use kernel::prelude::*;
use proto::{
    address::{Gid, PKey},
    diagnosis::Cause,
    time::Failure,
};
use rdma::path::{Ends, Query, Target};

/// As whom we speak to the subnet administrator.
#[derive(Clone, Copy)]
pub(super) struct Requester {
    pub(super) gid: Gid,
    pub(super) pkey: PKey,
}

impl Requester {
    /// Asks for the path to a port, and counts the query.
    pub(super) fn query_path(
        self,
        pass: &Pass<'_>,
        destination: Target,
        traffic_class: u8,
    ) -> Result<Query> {
        let ends = Ends {
            source: self.gid.to_bytes(),
            destination,
            pkey: self.pkey.get(),
            traffic_class,
        };
        let query = Query::new(&pass.port.verbs, &ends, pass.waker.clone())?;
        pass.counters.bump(Counter::PathQueries);
        Ok(query)
    }
}

/// What an error of `ib_core`'s SA client means.
pub(super) fn failure(error: Error) -> Failure {
    match error {
        _ if error == EAGAIN => Failure::NotReady,
        _ if error == EINVAL => Failure::Refused,
        _ if error == ETIMEDOUT => Failure::Silent,
        _ => Failure::Local,
    }
}

/// Logs a kind of request's failure once for each cause, until one succeeds.
#[derive(Default)]
pub(super) struct LogOnce(Option<Failure>);

impl LogOnce {
    pub(super) fn log(&mut self, pass: &Pass<'_>, failure: Failure, what: fmt::Arguments<'_>) {
        let why = match failure {
            Failure::NotReady => return,
            Failure::Refused => Cause::Refused,
            Failure::Silent => Cause::Silent,
            Failure::Local => Cause::Resources,
        };
        if self.0 != Some(failure)
            && pass
                .netdev
                .warn(format_args!("cannot {what}: {why}; retrying"))
        {
            self.0 = Some(failure);
        }
    }

    pub(super) fn reset(&mut self) {
        self.0 = None;
    }
}
