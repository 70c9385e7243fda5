// SPDX-License-Identifier: GPL-2.0
/*
 * usage: load [OPTION...] KIND SIZE COUNT
 *
 * Sends COUNT messages of SIZE bytes from host h1, and prints the instructions for each.
 *
 *   tcp, sendfile, zerocopy   a stream, by that way of sending
 *   exchange, connect         each is answered, on one connection or on one of its own
 *   udp, multicast            datagrams, of which none may be lost
 *   gso                       the same, with 32 in each send
 *
 *   -c    put the sender on CPU 1 and the receiver on CPU 2, and print what count.c has for each
 *   -h N  send to host N rather than h2
 *   -r    send the other way
 */

#include "bench.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <time.h>

#define GSO_SEGMENTS 32
/* The sender keeps two batches in flight, which fit any receive ring. */
#define BATCH_FRAMES 32
#define FRAME_BYTES 2000

#define is(name) (!strcmp(kind, name))
#define set(fd, level, name, ...) must(setsockopt(fd, level, name, &(__VA_ARGS__), sizeof(__VA_ARGS__)))

static char sent[WRITE_SIZE], received[WRITE_SIZE];
static struct sockaddr_in address = { .sin_family = AF_INET };
static long size, count, batch, segments = 1;
static bool counted, datagrams;
static pthread_barrier_t start;
static int near, far, file;
static const char *kind;
static sem_t credit;

static void run_on(int cpu)
{
	if (counted)
		pin_to(cpu);
}

static void receive(int fd, long bytes)
{
	for (long got; bytes > 0; bytes -= got) {
		got = must(recv(fd, received, datagrams || bytes > WRITE_SIZE ? WRITE_SIZE : bytes, 0));
		if (!got)
			errx(1, "a stream ended early");
	}
}

static void *receiver(void *unused)
{
	run_on(2);
	pthread_barrier_wait(&start);
	if (datagrams) {
		for (long done = 0; done < count; done += batch) {
			receive(far, batch * segments * size);
			sem_post(&credit);
		}
	} else if (is("exchange") || is("connect")) {
		for (long done = 0; done < count; done++) {
			int fd = is("connect") ? must(accept(far, NULL, NULL)) : far;

			receive(fd, size);
			must(send(fd, sent, size, 0));
			if (fd != far)
				close(fd);
		}
	} else {
		receive(far, size * count);
	}
	return unused;
}

static void send_one(long number)
{
	char notice[256];

	if (datagrams && number % batch == 0)
		sem_wait(&credit);
	if (is("connect")) {
		close(near);
		near = must(socket(AF_INET, SOCK_STREAM, 0));
		must(connect(near, (void *)&address, sizeof(address)));
	}
	if (is("sendfile"))
		for (off_t offset = 0; offset < size;)
			must(sendfile(near, file, &offset, size - offset));
	else
		must(send(near, sent, size * segments, is("zerocopy") ? MSG_ZEROCOPY : 0));
	if (is("exchange") || is("connect"))
		receive(near, size);
	if (is("zerocopy"))
		recvmsg(near, &(struct msghdr){ .msg_control = notice, .msg_controllen = sizeof(notice) },
			MSG_ERRQUEUE);
}

/* The calling thread is left in the sender's namespace. */
static void open_sockets(int from, int to)
{
	int type = datagrams ? SOCK_DGRAM : SOCK_STREAM;
	struct ip_mreqn group = {};

	address.sin_addr.s_addr = htonl(is("multicast") ? 0xef010101 : 0xc0000200 + to);
	group.imr_multiaddr = address.sin_addr;
	far = socket_of(to, AF_INET, type);
	must(bind(far, (void *)&address, sizeof(address)));
	must(getsockname(far, (void *)&address, &(socklen_t){ sizeof(address) }));
	group.imr_ifindex = if_nametoindex("ib0");
	if (is("multicast"))
		set(far, IPPROTO_IP, IP_ADD_MEMBERSHIP, group);
	if (datagrams) {
		set(far, SOL_SOCKET, SO_RCVBUFFORCE, (int){ 32 << 20 });
		set(far, SOL_SOCKET, SO_RCVTIMEO, (struct timeval){ .tv_sec = 10 });
	} else {
		must(listen(far, 16));
	}

	near = socket_of(from, AF_INET, type);
	group.imr_ifindex = if_nametoindex("ib0");
	if (is("multicast"))
		set(near, IPPROTO_IP, IP_MULTICAST_IF, group);
	if (is("connect"))
		return;
	must(connect(near, (void *)&address, sizeof(address)));
	if (!datagrams)
		far = must(accept(far, NULL, NULL));
	if (is("exchange")) {
		set(near, IPPROTO_TCP, TCP_NODELAY, (int){ 1 });
		set(far, IPPROTO_TCP, TCP_NODELAY, (int){ 1 });
	}
	if (is("zerocopy"))
		set(near, SOL_SOCKET, SO_ZEROCOPY, (int){ 1 });
	if (is("gso"))
		set(near, SOL_UDP, UDP_SEGMENT, (int){ size });
}

/* Both hosts must have joined the group before a datagram counts. */
static void wait_for_group(void)
{
	do {
		must(send(near, sent, 1, 0));
		usleep(500000);
	} while (recv(far, received, 1, MSG_DONTWAIT) < 0);
	while (recv(far, received, 1, MSG_DONTWAIT) > 0)
		;
}

/* Without count.c, the first is the clock, which counts the instructions of all hosts. */
static void read_counts(uint64_t counts[3])
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	counts[0] = time.tv_sec * 1000000000ull + time.tv_nsec;
	if (counted)
		read_instructions(counts, 3);
}

int main(int argc, char **argv)
{
	uint64_t before[3], after[3];
	int option, peer = 2;
	bool reverse = false;
	long skipped = 0;
	pthread_t thread;

	while ((option = getopt(argc, argv, "ch:r")) > 0 && option != '?') {
		counted |= option == 'c';
		reverse |= option == 'r';
		peer = option == 'h' ? atoi(optarg) : peer;
	}
	if (option > 0 || argc - optind != 3)
		errx(2, "usage: load [-c] [-h HOST] [-r] KIND SIZE COUNT");
	kind = argv[optind];
	size = atol(argv[optind + 1]);
	count = atol(argv[optind + 2]);
	segments = is("gso") ? GSO_SEGMENTS : 1;
	datagrams = is("udp") || is("multicast") || is("gso");
	if (size < 1 || size * segments > WRITE_SIZE || count < BATCH_FRAMES)
		errx(2, "the size or the count is out of range");
	batch = BATCH_FRAMES / (segments * (1 + size / FRAME_BYTES)) ?: 1;
	count -= datagrams ? count % batch : 0;

	memset(sent, 1, sizeof(sent));
	memset(received, 1, sizeof(received));
	file = must(memfd_create("sent", 0));
	must(write(file, sent, size));
	open_sockets(reverse ? peer : 1, reverse ? 1 : peer);
	if (is("multicast"))
		wait_for_group();
	/* On one CPU, whether a woken end preempts the other would decide the result by chance. */
	must(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){}));
	sem_init(&credit, 0, 2);
	pthread_barrier_init(&start, NULL, 2);
	start_thread(&thread, receiver, NULL);
	run_on(1);
	usleep(10000);

	read_counts(before);
	pthread_barrier_wait(&start);
	for (long number = 0; number < count; number++) {
		/* Exchanges are counted from a state in which they would stay. */
		if (is("exchange") && number == count / 2) {
			read_counts(before);
			skipped = number;
		}
		send_one(number);
	}
	pthread_join(thread, NULL);
	read_counts(after);
	for (int i = counted; i <= 2 * counted; i++)
		printf("%lu%c", (after[i] - before[i]) / (count - skipped), i < 2 * counted ? ' ' : '\n');
	return 0;
}
