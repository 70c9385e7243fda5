/* SPDX-License-Identifier: GPL-2.0 */

#include <linux/cpumask.h>
#include <linux/dma-mapping.h>
#include <linux/if_link.h>
#include <linux/moduleparam.h>
#include <linux/random.h>
#include <linux/rcupdate.h>
#include <linux/sched/mm.h>
#include <linux/siphash.h>
#include <linux/spinlock.h>
#include <linux/workqueue.h>

static inline struct workqueue_struct *sys_alloc_workqueue(const char *name, unsigned int flags)
{
	return alloc_workqueue("%s", flags, 0, name);
}

static inline void sys_rcu_assign_pointer(void **link, void *node)
{
	rcu_assign_pointer(*(void __rcu **)link, node);
}

static inline void sys_init_delayed_work(struct delayed_work *work, work_func_t func,
					 const char *name, struct lock_class_key *key)
{
	INIT_DELAYED_WORK(work, func);
	lockdep_init_map(&work->work.lockdep_map, name, key, 0);
}
