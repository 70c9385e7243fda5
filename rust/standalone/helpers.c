// SPDX-License-Identifier: GPL-2.0
/*
 * The C side of Linux 7.3's kernel crate, on whichever kernel this is. bindings::NAME is
 * rust_helper_NAME, so every difference between kernels ends here and no Rust file is patched.
 */

#include <linux/configfs.h>
#include <linux/debugfs.h>
#include <linux/device.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#ifdef LACKS_add_negative_orders
#define atomic_add_negative_acquire atomic_add_negative
#define atomic_add_negative_release atomic_add_negative
#define atomic_add_negative_relaxed atomic_add_negative
#define atomic64_add_negative_acquire atomic64_add_negative
#define atomic64_add_negative_release atomic64_add_negative
#define atomic64_add_negative_relaxed atomic64_add_negative
#endif

#ifndef dma_mb
#define dma_mb() mb()
#endif

/* Upstream's. */
#define __rust_helper
#include "helpers/atomic.c"
#include "helpers/atomic_ext.c"
#include "helpers/barrier.c"
#include "helpers/bug.c"
#include "helpers/completion.c"
#include "helpers/err.c"
#include "helpers/mutex.c"
#include "helpers/page.c"
#include "helpers/rbtree.c"
#include "helpers/rcu.c"
#include "helpers/refcount.c"
#include "helpers/string.c"
#include "helpers/sync.c"
#include "helpers/time.c"
#include "helpers/uaccess.c"
#include "helpers/workqueue.c"

/* Ours. */
#include "helpers/allocator.c"
#include "helpers/declarations.h"
#include "helpers/locks.c"
#include "helpers/printing.c"

void rust_helper_might_sleep(void)
{
	might_sleep();
}

void rust_helper_timer_init_key(struct timer_list *timer, void (*func)(struct timer_list *),
				unsigned int flags, const char *name, struct lock_class_key *key)
{
#ifdef LACKS_timer_init_key
	init_timer_key(timer, func, flags, name, key);
#else
	timer_init_key(timer, func, flags, name, key);
#endif
}

struct dentry *rust_helper_debugfs_create_file_full(const char *name, umode_t mode,
						    struct dentry *parent, void *data, const void *aux,
						    const struct file_operations *fops)
{
	return debugfs_create_file(name, mode, parent, data, fops);
}
