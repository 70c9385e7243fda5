/* SPDX-License-Identifier: GPL-2.0 */
/* The driver needs only the statistics of queues from this, and does without them here. */
#include <linux/netdevice.h>
