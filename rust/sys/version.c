// SPDX-License-Identifier: GPL-2.0

#include <linux/module.h>

/* The kernel's module! macro takes no version. */
MODULE_VERSION(IPOIB_RS_VERSION);
