/* SPDX-License-Identifier: GPL-2.0 */
/* The macros that rust/kext/backport calls, as functions. */

#include <linux/spinlock.h>
#include <linux/version.h>

#if LINUX_VERSION_CODE < KERNEL_VERSION(7, 3, 0)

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
