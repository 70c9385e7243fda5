// SPDX-License-Identifier: GPL-2.0
/*
 * usage: parallel tcp|udp|senders|sender AMOUNT [rss]
 *
 * Runs eight flows between host h1, on CPUs 0 to 3, and hosts h2 to h5, which
 * have CPUs 4 to 7. With "tcp" each peer sends AMOUNT bytes to h1 and gets as
 * many. With "udp" h1 sends each peer two flows of AMOUNT 64-byte datagrams.
 * With "senders" each peer sends h1 two streams, and with "sender" h2 sends all eight.
 * With "rss", TCP ports are chosen so that each flow arrives on its own CPU.
 * Prints the instructions that each of h1's CPUs ran meanwhile.
 */

#include "bench.h"

#define CPUS 4
#define FLOWS 8
/* Time for the last packets to leave and complete. */
#define SETTLE_US 300000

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

/* A flow that fails this is closed. */
static bool arrives_on_its_cpu(const struct end *end, const struct end *other)
{
	socklen_t length = sizeof(int);
	static int tries;
	int cpu;

	must(getsockopt(end->fd, SOL_SOCKET, SO_INCOMING_CPU, &cpu, &length));
	if (cpu == end->cpu)
		return true;
	if (++tries > 300)
		errx(1, "no flow arrives on CPU %d", end->cpu);
	close(end->fd);
	close(other->fd);
	return false;
}

static void *run(void *argument)
{
	char *buffer = memset(malloc(WRITE_SIZE), 1, WRITE_SIZE);
	struct end *end = argument;

	pin_to(end->cpu);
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

int main(int argc, char **argv)
{
	uint64_t before[CPUS], after[CPUS];
	struct end ends[2 * FLOWS];
	int threads, peers;
	bool inward;

	if (argc < 3 || !(amount = strtoul(argv[2], NULL, 0)))
		errx(2, "usage: parallel tcp|udp|senders|sender AMOUNT [rss]");
	tcp = strcmp(argv[1], "udp");
	inward = !strncmp(argv[1], "sender", 6);
	peers = strcmp(argv[1], "sender") ? CPUS : 1;
	rss = tcp && argc > 3;
	/* Nobody reads the datagrams, so the peers' sockets drop them. */
	threads = tcp ? 2 * FLOWS : FLOWS;

	for (int flow = 0; flow < FLOWS; flow++) {
		struct end *near = &ends[flow], *far = &ends[FLOWS + flow];

		*near = (struct end){ .cpu = flow % CPUS, .sends = !inward && flow < FLOWS / 2 };
		*far = (struct end){ .cpu = CPUS + flow % CPUS, .sends = !near->sends };
		do
			connect_hosts(2 + flow % peers, AF_INET, tcp ? SOCK_STREAM : SOCK_DGRAM,
				      &near->fd, &far->fd);
		while (rss && !arrives_on_its_cpu(near, far));
	}
	pthread_barrier_init(&start, NULL, threads + 1);
	for (int i = 0; i < threads; i++)
		start_thread(&ends[i].thread, run, &ends[i]);

	pthread_barrier_wait(&start);
	read_instructions(before, CPUS);
	pthread_barrier_wait(&start);
	for (int i = 0; i < threads; i++)
		pthread_join(ends[i].thread, NULL);
	usleep(SETTLE_US);
	read_instructions(after, CPUS);
	for (int cpu = 0; cpu < CPUS; cpu++)
		printf("%lu%c", after[cpu] - before[cpu], cpu < CPUS - 1 ? ' ' : '\n');
	return 0;
}
