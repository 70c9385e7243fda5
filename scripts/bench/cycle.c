// SPDX-License-Identifier: GPL-2.0
/*
 * usage: cycle FIRST-ADDRESS ADDRESSES PACKETS
 *
 * Sends 64-byte UDP datagrams to consecutive IPv4 addresses in turn, and
 * prints the nanoseconds that each took. netperf has only one destination.
 */

#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define DISCARD_PORT 9

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv)
{
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(DISCARD_PORT) };
	static const char payload[64];
	int addresses, packets, fd;
	struct in_addr first;
	double start;

	if (argc != 4 || !inet_aton(argv[1], &first))
		errx(2, "usage: cycle FIRST-ADDRESS ADDRESSES PACKETS");
	addresses = atoi(argv[2]);
	packets = atoi(argv[3]);
	if (addresses < 1 || packets < 1)
		errx(2, "the counts must be positive");

	fd = socket(AF_INET, SOCK_DGRAM, 0);
	if (fd < 0)
		err(1, "socket");

	start = now();
	for (int i = 0; i < packets; i++) {
		to.sin_addr.s_addr = htonl(ntohl(first.s_addr) + i % addresses);
		if (sendto(fd, payload, sizeof(payload), 0, (void *)&to, sizeof(to)) < 0)
			err(1, "sendto");
	}
	printf("%.1f\n", (now() - start) / packets);
	return 0;
}
