/* SPDX-License-Identifier: GPL-2.0 */
/* What the benchmark's traffic generators share. Host N is the network namespace hN. */

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WRITE_SIZE (128 << 10)

#define must(call) ({ long ret_ = (call); if (ret_ < 0) err(1, "%s", #call); ret_; })

static inline int socket_of(int host, int family, int type)
{
	char path[32];

	snprintf(path, sizeof(path), "/run/netns/h%d", host);
	must(setns(must(open(path, O_RDONLY)), CLONE_NEWNET));
	return must(socket(family, type, 0));
}

/* Connects a socket of h1, "near", to one of another host, "far". */
static inline void connect_hosts(int peer, int family, int type, int *near, int *far)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *address;
	char text[32];

	snprintf(text, sizeof(text), family == AF_INET ? "192.0.2.%d" : "2001:db8::%d", peer);
	if (getaddrinfo(text, NULL, &hints, &address))
		errx(1, "%s is not an address", text);
	*far = socket_of(peer, family, type);
	must(bind(*far, address->ai_addr, address->ai_addrlen));
	must(getsockname(*far, address->ai_addr, &address->ai_addrlen));
	if (type == SOCK_STREAM)
		must(listen(*far, 1));
	*near = socket_of(1, family, type);
	must(connect(*near, address->ai_addr, address->ai_addrlen));
	if (type == SOCK_STREAM)
		*far = must(accept(*far, NULL, NULL));
}

static inline void start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
	if (pthread_create(thread, NULL, run, argument))
		errx(1, "cannot start a thread");
}

static inline void pin_to(int cpu)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	must(sched_setaffinity(0, sizeof(cpus), &cpus));
}

/* Reads what count.c has counted for the first CPUs. */
static inline void read_instructions(uint64_t *counts, int cpus)
{
	must(read(must(open("/run/vm/instructions", O_RDONLY)), counts, cpus * sizeof(*counts)));
}
