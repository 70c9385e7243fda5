// SPDX-License-Identifier: GPL-2.0

//! Sharing a value whose owner must know when the last user has gone.
//!
//! Removal callbacks promise the core that nothing uses a device once they return. Safe code
//! that keeps a [`Lease`] too long then blocks the removal instead of using freed memory.

use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::{Arc, Completion},
};

struct Signal(Arc<Completion>);

impl Drop for Signal {
    fn drop(&mut self) {
        self.0.complete_all();
    }
}

struct Wait(Arc<Completion>);

impl Drop for Wait {
    fn drop(&mut self) {
        self.0.wait_for_completion();
    }
}

/// A counted reference to the value of an [`Anchor`].
// The signal follows the value, so it is given after the value has been dropped.
pub struct Lease<T>(Arc<(T, Signal)>);

impl<T> Clone for Lease<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Lease<T> {
    /// The same lease, for a holder who need not know of what.
    pub fn erase(self) -> Arc<dyn Send + Sync> {
        self.0
    }
}

impl<T> Deref for Lease<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0 .0
    }
}

/// The owner of a value. Dropping it sleeps until every lease, and the value, has been dropped.
pub struct Anchor<T> {
    lease: Lease<T>,
    _wait: Wait,
}

impl<T> Anchor<T> {
    /// Takes ownership of `value`.
    pub fn new(value: T) -> Result<Self> {
        let gone = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        Ok(Self {
            lease: Lease(Arc::new((value, Signal(gone.clone())), GFP_KERNEL)?),
            _wait: Wait(gone),
        })
    }

    /// The owner's own lease, to read or to clone.
    pub fn lease(&self) -> &Lease<T> {
        &self.lease
    }
}
