/* SPDX-License-Identifier: GPL-2.0 */

#include <linux/dma-mapping.h>
#include <linux/moduleparam.h>
#include <linux/random.h>
#include <linux/sched/mm.h>
#include <linux/spinlock.h>
#include <linux/workqueue.h>

static inline struct workqueue_struct *sys_alloc_ordered_workqueue(const char *name,
								   unsigned int flags)
{
	return alloc_ordered_workqueue("%s", flags, name);
}

static inline void sys_init_delayed_work(struct delayed_work *work, work_func_t func)
{
	INIT_DELAYED_WORK(work, func);
}
