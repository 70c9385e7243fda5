// SPDX-License-Identifier: GPL-2.0
/*
 * usage: streams [-6] [-c] [-l] SENDERS BYTES
 *
 * Sends BYTES in all to host h1, on one TCP stream from each of h2, h3 and so on,
 * and prints the megabits for each 10^9 instructions.
 *
 *   -6  over IPv6
 *   -c  take the instructions from count.c, as the clock does not count them
 *   -l  print instead the mean microseconds of small requests from h1 to h2
 */

#include "bench.h"

#include <netinet/tcp.h>
#include <time.h>

#define MAX_SENDERS 16
#define NS_PER_S 1000000000
/* It is prime, so that requests fall on every phase of the stream and of the kernel's tick. */
#define REQUEST_PERIOD_NS 1000003

/* One end of a stream. */
struct end {
	int fd;
	bool sends;
	pthread_t thread;
};

static pthread_barrier_t start;
static _Atomic bool finished;
static size_t share;
static bool counted;

static uint64_t now(void)
{
	struct timespec time;
	uint64_t count;

	if (counted) {
		read_instructions(&count, 1);
		return count;
	}
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * NS_PER_S + time.tv_nsec;
}

static void *stream(void *argument)
{
	char *buffer = memset(malloc(WRITE_SIZE), 1, WRITE_SIZE);
	struct end *end = argument;

	pthread_barrier_wait(&start);
	pthread_barrier_wait(&start);
	for (size_t left = share; left;) {
		size_t size = left < WRITE_SIZE ? left : WRITE_SIZE;
		long moved = must(end->sends ? send(end->fd, buffer, size, 0) :
					       recv(end->fd, buffer, size, 0));

		if (!moved)
			errx(1, "a stream ended early");
		left -= moved;
	}
	finished = finished || !end->sends;
	return NULL;
}

/* With real-time priority, a request waits for the network and not for the stream's time slice. */
static void hurry(int fd)
{
	must(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }));
	must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
}

static void *answer(void *argument)
{
	int fd = *(int *)argument;
	char byte;

	hurry(fd);
	while (must(recv(fd, &byte, 1, 0)))
		must(send(fd, &byte, 1, 0));
	return NULL;
}

/* A request is timed from when it was due, so a poll that holds up its sender counts too. */
static double mean_latency(int fd)
{
	uint64_t due = now(), total = 0, count = 0;
	char byte = 0;

	do {
		due += REQUEST_PERIOD_NS;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
				&(struct timespec){ due / NS_PER_S, due % NS_PER_S }, NULL);
		must(send(fd, &byte, 1, 0));
		must(recv(fd, &byte, 1, 0));
		total += now() - due;
		count++;
	} while (!finished);
	return total / 1000.0 / count;
}

int main(int argc, char **argv)
{
	int family = AF_INET, senders = 0, option, asking, answering;
	struct end ends[2 * MAX_SENDERS];
	bool latency = false;
	pthread_t server;
	uint64_t before;

	while ((option = getopt(argc, argv, "6cl")) > 0 && option != '?') {
		family = option == '6' ? AF_INET6 : family;
		counted |= option == 'c';
		latency |= option == 'l';
	}
	if (option < 0 && argc - optind == 2)
		senders = atoi(argv[optind]);
	if (senders < 1 || senders > MAX_SENDERS)
		errx(2, "usage: streams [-6] [-c] [-l] SENDERS BYTES");
	share = strtoul(argv[optind + 1], NULL, 0) / senders;

	for (int i = 0; i < senders; i++) {
		ends[i].sends = false;
		ends[senders + i].sends = true;
		connect_hosts(2 + i, family, SOCK_STREAM, &ends[i].fd, &ends[senders + i].fd);
	}
	pthread_barrier_init(&start, NULL, 2 * senders + 1);
	for (int i = 0; i < 2 * senders; i++)
		start_thread(&ends[i].thread, stream, &ends[i]);
	if (latency) {
		connect_hosts(2, family, SOCK_STREAM, &asking, &answering);
		start_thread(&server, answer, &answering);
		hurry(asking);
	}

	pthread_barrier_wait(&start);
	before = now();
	pthread_barrier_wait(&start);
	if (latency)
		printf("%.2f\n", mean_latency(asking));
	for (int i = 0; i < 2 * senders; i++)
		pthread_join(ends[i].thread, NULL);
	if (!latency)
		printf("%.2f\n", 8000.0 * share * senders / (now() - before));
	return 0;
}
