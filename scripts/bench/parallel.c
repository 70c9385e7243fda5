// SPDX-License-Identifier: GPL-2.0
/*
 * usage: parallel tcp|udp AMOUNT [rss]
 *
 * Runs eight flows between host h1, on CPUs 0 to 3, and hosts h2 to h5, which
 * have CPUs 4 to 7. With "tcp" each peer sends AMOUNT bytes to h1 and gets as
 * many. With "udp" h1 sends each peer two flows of AMOUNT 64-byte datagrams.
 * With "rss", TCP ports are chosen so that each flow arrives on its own CPU.
 * Prints the instructions that each of h1's CPUs ran meanwhile.
 */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CPUS 4
#define FLOWS 8
#define WRITE_SIZE (128 << 10)
/* Time for the last packets to leave and complete. */
#define SETTLE_US 300000

#define must(call) ({ long ret_ = (call); if (ret_ < 0) err(1, "%s", #call); ret_; })

/* One end of a flow. */
struct end {
	int fd;
	int cpu;
	bool sends;
	pthread_t thread;
};

static pthread_barrier_t start;
static size_t amount;
static bool tcp, rss;

static int socket_of(int host)
{
	char path[32];

	snprintf(path, sizeof(path), "/run/netns/h%d", host);
	must(setns(must(open(path, O_RDONLY)), CLONE_NEWNET));
	return must(socket(AF_INET, tcp ? SOCK_STREAM : SOCK_DGRAM, 0));
}

/* Connects a socket of h1 to one of the peer. */
static void connect_ends(int peer, struct end *near, struct end *far)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	socklen_t length = sizeof(address);

	address.sin_addr.s_addr = htonl(0xc0000200 + peer);
	far->fd = socket_of(peer);
	must(bind(far->fd, (void *)&address, length));
	must(getsockname(far->fd, (void *)&address, &length));
	if (tcp)
		must(listen(far->fd, 1));
	near->fd = socket_of(1);
	must(connect(near->fd, (void *)&address, length));
	if (tcp)
		far->fd = must(accept(far->fd, NULL, NULL));
}

static bool arrives_on_its_cpu(const struct end *end)
{
	socklen_t length = sizeof(int);
	int cpu;

	must(getsockopt(end->fd, SOL_SOCKET, SO_INCOMING_CPU, &cpu, &length));
	return cpu == end->cpu;
}

static void *run(void *argument)
{
	char *buffer = memset(malloc(WRITE_SIZE), 1, WRITE_SIZE);
	struct end *end = argument;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(end->cpu, &cpus);
	must(sched_setaffinity(0, sizeof(cpus), &cpus));
	pthread_barrier_wait(&start);
	pthread_barrier_wait(&start);
	for (size_t done = 0; done < amount;) {
		size_t size = amount - done < WRITE_SIZE ? amount - done : WRITE_SIZE;
		long moved;

		if (!tcp)
			moved = must(send(end->fd, buffer, 64, 0)) / 64;
		else if (end->sends)
			moved = must(send(end->fd, buffer, size, 0));
		else
			moved = must(recv(end->fd, buffer, size, 0));
		if (!moved)
			errx(1, "a flow ended early");
		done += moved;
	}
	return NULL;
}

static void read_counts(uint64_t *counts)
{
	must(read(must(open("/run/vm/instructions", O_RDONLY)), counts, CPUS * sizeof(*counts)));
}

int main(int argc, char **argv)
{
	uint64_t before[CPUS], after[CPUS];
	struct end ends[2 * FLOWS];
	int threads;

	if (argc < 3 || !(amount = strtoul(argv[2], NULL, 0)))
		errx(2, "usage: parallel tcp|udp AMOUNT [rss]");
	tcp = !strcmp(argv[1], "tcp");
	rss = tcp && argc > 3;
	/* Nobody reads the datagrams, so the peers' sockets drop them. */
	threads = tcp ? 2 * FLOWS : FLOWS;

	for (int flow = 0; flow < FLOWS; flow++) {
		struct end *near = &ends[flow], *far = &ends[FLOWS + flow];

		*near = (struct end){ .cpu = flow % CPUS, .sends = flow < FLOWS / 2 };
		*far = (struct end){ .cpu = CPUS + flow % CPUS, .sends = !near->sends };
		do
			connect_ends(2 + flow % CPUS, near, far);
		while (rss && !arrives_on_its_cpu(near));
	}
	pthread_barrier_init(&start, NULL, threads + 1);
	for (int i = 0; i < threads; i++)
		if (pthread_create(&ends[i].thread, NULL, run, &ends[i]))
			errx(1, "cannot start a thread");

	pthread_barrier_wait(&start);
	read_counts(before);
	pthread_barrier_wait(&start);
	for (int i = 0; i < threads; i++)
		pthread_join(ends[i].thread, NULL);
	usleep(SETTLE_US);
	read_counts(after);
	for (int cpu = 0; cpu < CPUS; cpu++)
		printf("%lu%c", after[cpu] - before[cpu], cpu < CPUS - 1 ? ' ' : '\n');
	return 0;
}
