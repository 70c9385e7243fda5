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

/* Gives a member's offset and type to member!(), in rust/sys/member.rs. */
#define SYS_MEMBER_AT(type, name, member, path) \
	static const size_t SYS_OFFSET_##name##_##member = offsetof(type, path); \
	typedef typeof(((type *)0)->path) sys_##name##_##member
#define SYS_MEMBER(name, member) SYS_MEMBER_AT(struct name, name, member, member)

SYS_MEMBER(kernel_param, arg);
static const u32 SYS_WQ_UNBOUND = WQ_UNBOUND;
static const u32 SYS_WQ_MEM_RECLAIM = WQ_MEM_RECLAIM;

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
