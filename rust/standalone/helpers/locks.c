// SPDX-License-Identifier: GPL-2.0
/*
 * Linux 7.3 counts how often interrupts were disabled, so that guards may be dropped in any order.
 * This count is the module's own. If its caller has disabled them, it saves and restores that state.
 */

static DEFINE_PER_CPU(unsigned int, irq_depth);
static DEFINE_PER_CPU(unsigned long, irq_flags);

void rust_helper_local_interrupt_disable(void)
{
	unsigned long flags;

	local_irq_save(flags);
	if (__this_cpu_inc_return(irq_depth) == 1)
		__this_cpu_write(irq_flags, flags);
}

void rust_helper_local_interrupt_enable(void)
{
	if (!__this_cpu_dec_return(irq_depth))
		local_irq_restore(__this_cpu_read(irq_flags));
}

void rust_helper___spin_lock_init(spinlock_t *lock, const char *name, struct lock_class_key *key)
{
#ifdef CONFIG_DEBUG_SPINLOCK
	__raw_spin_lock_init(spinlock_check(lock), name, key, LD_WAIT_CONFIG);
#else
	spin_lock_init(lock);
#endif
}

void rust_helper_spin_lock(spinlock_t *lock) { spin_lock(lock); }
void rust_helper_spin_unlock(spinlock_t *lock) { spin_unlock(lock); }
int rust_helper_spin_trylock(spinlock_t *lock) { return spin_trylock(lock); }
void rust_helper_spin_assert_is_held(spinlock_t *lock) { lockdep_assert_held(lock); }
void rust_helper_mutex_unlock(struct mutex *lock) { mutex_unlock(lock); }

void rust_helper_spin_lock_irq_disable(spinlock_t *lock)
{
	rust_helper_local_interrupt_disable();
	spin_lock(lock);
}

/* A task that became due meanwhile is noticed only if preemption returns after interrupts do. */
void rust_helper_spin_unlock_irq_enable(spinlock_t *lock)
{
	preempt_disable();
	spin_unlock(lock);
	rust_helper_local_interrupt_enable();
	preempt_enable();
}

int rust_helper_spin_trylock_irq_disable(spinlock_t *lock)
{
	rust_helper_local_interrupt_disable();
	if (spin_trylock(lock))
		return 1;
	rust_helper_local_interrupt_enable();
	return 0;
}
