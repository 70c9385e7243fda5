// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that counts the instructions of each virtual CPU, when they take
 * turns on one thread. It keeps the counts as 64-bit numbers in the file that
 * its argument "path=FILE" names, which the guest reads in a shared directory.
 */

#include "plugin.h"

#include <string.h>

#define MAX_CPUS 64

/* These two are QEMU's own, which it exports for its modules. */
extern __thread void *current_cpu;
void *qemu_get_cpu(int index);

static uint64_t *counts;

/* When the CPUs share a thread, QEMU passes the one that translated the block, whoever runs it. */
static void executed(unsigned int translator, void *instructions)
{
	static void *last;
	static int index;

	(void)translator;
	if (current_cpu != last) {
		last = current_cpu;
		for (index = 0; index < MAX_CPUS - 1 && qemu_get_cpu(index) != last; index++)
			;
	}
	counts[index] += (uintptr_t)instructions;
}

static void translated(struct qemu_plugin_tb *block, void *data)
{
	(void)data;
	qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0,
					     (void *)qemu_plugin_tb_n_insns(block));
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	(void)info;
	if (argc != 1 || strncmp(argv[0], "path=", 5))
		return -1;
	counts = share_file(argv[0] + 5, MAX_CPUS * sizeof(*counts));
	if (counts == MAP_FAILED)
		return -1;
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated, NULL);
	return 0;
}
