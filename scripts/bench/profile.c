// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that counts the instructions of each kernel function. Unlike a
 * sampling profiler, it sees into code that runs with interrupts off.
 *
 * The guest copies /proc/kallsyms to /run/vm/kallsyms, and writes "1" over the
 * byte in /run/vm/profiling. When it writes "0" there, /run/vm/profile gets a line
 * for each function that has run since: its instructions, its name and its module.
 */

#include "plugin.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_SYMBOLS 1000000

struct block {
	uint64_t address, instructions, runs;
	struct block *next;
};

struct symbol {
	uint64_t address, instructions;
	char *name;
};

static struct block *blocks;
static volatile char *switch_byte;

static int by_address(const void *one, const void *other)
{
	const struct symbol *a = one, *b = other;

	return (a->address > b->address) - (a->address < b->address);
}

/* The first symbol stands for all that lies below the kernel. */
static size_t read_symbols(struct symbol *symbols)
{
	FILE *file = fopen("/run/vm/kallsyms", "r");
	struct symbol *next = symbols;
	char type;

	if (!file)
		abort();
	*next++ = (struct symbol){ .name = NULL };
	while (next < symbols + MAX_SYMBOLS &&
	       fscanf(file, "%" SCNx64 " %c %m[^\n]", &next->address, &type, &next->name) == 3) {
		if (type == 't' || type == 'T' || type == 'W')
			next++;
		else
			free(next->name);
	}
	fclose(file);
	qsort(symbols + 1, next - symbols - 1, sizeof(*symbols), by_address);
	return next - symbols;
}

static struct symbol *symbol_at(struct symbol *symbols, size_t count, uint64_t address)
{
	while (count > 1) {
		size_t half = count / 2;

		symbols += symbols[half].address <= address ? half : 0;
		count -= half;
	}
	return symbols;
}

static void report(void)
{
	struct symbol *symbols = calloc(MAX_SYMBOLS, sizeof(*symbols));
	FILE *file = fopen("/run/vm/profile", "w");
	size_t count;

	if (!symbols || !file)
		abort();
	count = read_symbols(symbols);
	for (struct block *block = blocks; block; block = block->next) {
		symbol_at(symbols, count, block->address)->instructions +=
			block->runs * block->instructions;
		block->runs = 0;
	}
	for (struct symbol *symbol = symbols; symbol < symbols + count; symbol++) {
		if (symbol->instructions)
			fprintf(file, "%" PRIu64 " %s\n", symbol->instructions,
				symbol->name ? symbol->name : "user-space");
		free(symbol->name);
	}
	fclose(file);
	free(symbols);
}

static void executed(unsigned int cpu, void *block)
{
	static int counting;

	(void)cpu;
	if (*switch_byte == '1') {
		counting = 1;
		((struct block *)block)->runs++;
	} else if (counting) {
		counting = 0;
		report();
	}
}

static void translated(struct qemu_plugin_tb *code, void *data)
{
	struct block *block = malloc(sizeof(*block));

	(void)data;
	if (!block)
		abort();
	*block = (struct block){
		.address = qemu_plugin_tb_vaddr(code),
		.instructions = qemu_plugin_tb_n_insns(code),
		.next = blocks,
	};
	blocks = block;
	qemu_plugin_register_vcpu_tb_exec_cb(code, executed, 0, block);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	(void)info, (void)argc, (void)argv;
	switch_byte = share_file("/run/vm/profiling", 1);
	if (switch_byte == MAP_FAILED)
		return -1;
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated, NULL);
	return 0;
}
