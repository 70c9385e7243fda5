// SPDX-License-Identifier: GPL-2.0

/*
 * Shows ipoib_rs as ib_ipoib in lsmod and /sys/module, where start-up scripts and health checks look.
 *
 * A file named ib_ipoib.ko would hide the kernel's own, which the switch needs for its fallback.
 * So this module is built under another name, and takes that one once it is loaded.
 */

#include <linux/sysfs.h>

#include "twin.h"

/*
 * Under its new name the loader no longer knows this module, and would take in a second copy, whose
 * BTF file then clashes with ours. A symbol that both export has it refuse that copy first.
 */
const bool ipoib_rs_stand_in_is_loaded = true;
EXPORT_SYMBOL_GPL(ipoib_rs_stand_in_is_loaded);

static int __init stand_in_init(void)
{
	struct kobject *ours = &THIS_MODULE->mkobj.kobj;
	struct module *driver = twin_get("ipoib_rs");
	int err;

	if (!driver)
		return -ENODEV;
	err = compat_only_sysfs_link_entry_to_kobj(ours, &driver->mkobj.kobj, "parameters", NULL);
	/* This fails if any other module has the name. */
	if (!err)
		err = kobject_rename(ours, "ib_ipoib");
	if (!err)
		strscpy(THIS_MODULE->name, "ib_ipoib", sizeof(THIS_MODULE->name));
	module_put(driver);
	return err;
}

static void __exit stand_in_exit(void)
{
	sys_twin_unload("ipoib_rs");
}

module_init(stand_in_init);
module_exit(stand_in_exit);
MODULE_DESCRIPTION("Shows ipoib_rs under the name ib_ipoib");
MODULE_LICENSE("GPL");
