// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that counts the instructions of each virtual CPU. It keeps the
 * counts in the file that its one argument, "path=FILE", names, as 64-bit
 * numbers, so that the guest can read them through a shared directory.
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

static uint64_t *counts;

static void executed(unsigned int cpu, void *instructions)
{
	counts[cpu % MAX_CPUS] += (uintptr_t)instructions;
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
