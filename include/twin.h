/* SPDX-License-Identifier: GPL-2.0 */

/*
 * The driver and its stand-in, which has the name ib_ipoib, are unloaded together. A reference
 * between them would make rmmod refuse one of the two names, so each has the other removed instead.
 */

#include <linux/kobject.h>
#include <linux/module.h>
#include <linux/umh.h>

/* Returns the module of that name with a reference, unless it is absent, loading or unloading. */
static inline struct module *twin_get(const char *name)
{
	struct module *twin = NULL;
#ifdef MODULE
	struct kobject *kobj = kset_find_obj(THIS_MODULE->mkobj.kobj.kset, name);

	if (kobj)
		twin = container_of(kobj, struct module_kobject, kobj)->mod;
	if (twin && (twin->state != MODULE_STATE_LIVE || !try_module_get(twin)))
		twin = NULL;
	kobject_put(kobj);
#endif
	return twin;
}

/* The kernel exports no call that unloads a module. */
static inline void sys_twin_unload(const char *name)
{
	char *argv[] = { "/sbin/rmmod", (char *)name, NULL }, *envp[] = { NULL };
	struct module *twin = twin_get(name);

	if (!twin)
		return;
	module_put(twin);
	if (call_usermodehelper(argv[0], argv, envp, UMH_WAIT_PROC))
		printk(KERN_WARNING "ipoib_rs: %s is still loaded; remove it with rmmod\n", name);
}
