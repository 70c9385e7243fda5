/* SPDX-License-Identifier: GPL-2.0 */
/* What an older kernel lacks, and the macros that rust/kext/backport calls, as functions. */

#include <linux/spinlock.h>
#include "lacks.h"

#ifdef LACKS_netif_tx_owned
#define netif_tx_owned(txq, cpu) (READ_ONCE((txq)->xmit_lock_owner) == (cpu))
#endif

#ifdef LACKS_speed_event
/* No event has this number. */
enum { IB_EVENT_DEVICE_SPEED_CHANGE = 0x7fffffff };
#endif

#ifdef LACKS_SpinLockIrq

static inline unsigned long sys_local_irq_save(void)
{
	unsigned long flags;

	local_irq_save(flags);
	return flags;
}

static inline void sys_local_irq_restore(unsigned long flags)
{
	local_irq_restore(flags);
}

static inline unsigned long sys_spin_lock_irqsave(spinlock_t *lock)
{
	unsigned long flags;

	spin_lock_irqsave(lock, flags);
	return flags;
}

static inline bool sys_spin_trylock_irqsave(spinlock_t *lock, unsigned long *flags)
{
	return spin_trylock_irqsave(lock, *flags);
}

#endif
