// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that counts the instructions of each virtual CPU, when they take
 * turns on one thread. It keeps the counts as 64-bit numbers in the file that
 * its argument "path=FILE" names, which the guest reads in a shared directory.
 */

#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_CPUS 64

/* Debian ships no header for plugins. QEMU refuses this one if its interface has changed. */
int qemu_plugin_version = 7;

struct qemu_plugin_tb;
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id,
					   void (*translated)(struct qemu_plugin_tb *, void *),
					   void *data);
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *block,
					  void (*executed)(unsigned int, void *), int flags,
					  void *data);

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
	size_t size = MAX_CPUS * sizeof(*counts);
	int fd;

	(void)info;
	if (argc != 1 || strncmp(argv[0], "path=", 5))
		return -1;
	fd = open(argv[0] + 5, O_RDWR | O_CREAT | O_TRUNC, 0644);
	if (fd < 0 || ftruncate(fd, size))
		return -1;
	counts = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (counts == MAP_FAILED)
		return -1;
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated, NULL);
	return 0;
}
