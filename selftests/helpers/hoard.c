// SPDX-License-Identifier: GPL-2.0
/*
 * Leaves small datagrams in a socket while many others pass through another,
 * and then compares that socket's charge with the memory that reading it frees.
 */
#include <linux/sock_diag.h>

#include "sockets.h"

#define USAGE "usage: hoard FROM TO ADDRESS COUNT    prints the KiB charged, and the KiB freed"

/* More than a block of page fragments has room for heads. */
#define PASSING 52

/* It includes the pages that each CPU keeps for itself, which /proc/meminfo counts as used. */
static long free_kib(void)
{
	FILE *zones = fopen("/proc/zoneinfo", "r");
	long pages, total = 0;
	char line[256];

	while (zones && fgets(line, sizeof(line), zones))
		if (sscanf(line, " pages free %ld", &pages) == 1 || sscanf(line, " count: %ld", &pages) == 1)
			total += pages;
	if (!total)
		errx(1, "cannot read /proc/zoneinfo");
	fclose(zones);
	return total * (sysconf(_SC_PAGESIZE) >> 10);
}

int main(int argc, char **argv)
{
	uint32_t memory[SK_MEMINFO_VARS];
	socklen_t length = sizeof(memory);
	union address kept, passing;
	int keeper, reader, out;
	long count, before;

	if (argc != 5)
		errx(2, USAGE);
	kept = passing = parse_address(argv[3]);
	count = number(argv[4], 10000);
	keeper = receiver(argv[2], &kept, SOCK_DGRAM);
	reader = receiver(argv[2], &passing, SOCK_DGRAM);
	out = datagram_sender(argv[1], &kept);

	for (long i = 0; i < count; i++) {
		must(sendto(out, "", 1, 0, &kept.any, sizeof(kept)));
		for (int j = 0; j < PASSING; j++)
			must(sendto(out, "", 1, 0, &passing.any, sizeof(passing)));
		for (int j = 0; j < PASSING; j++)
			must(recv(reader, NULL, 0, 0));
	}
	must(getsockopt(keeper, SOL_SOCKET, SO_MEMINFO, memory, &length));
	before = free_kib();
	for (long i = 0; i < count; i++)
		must(recv(keeper, NULL, 0, 0));
	printf("%u %ld\n", memory[SK_MEMINFO_RMEM_ALLOC] >> 10, free_kib() - before);
	return 0;
}
