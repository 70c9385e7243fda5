/* SPDX-License-Identifier: GPL-2.0 */
/* What this header declares is in the one below, or in include/backport.h. */
#include <linux/netdevice.h>
