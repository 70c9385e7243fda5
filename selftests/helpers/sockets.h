/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Sockets in the network namespaces that /run/netns names. Multicast and
 * broadcast use the interface $IFNAME, or ib0.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define must(call) ({ long ret_ = (call); if (ret_ < 0) err(1, "%s", #call); ret_; })

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static inline unsigned long number(const char *text, unsigned long max)
{
	char *end;
	unsigned long value = strtoul(text, &end, 0);

	if (end == text || *end || value > max)
		errx(2, "%s is not a number up to %lu", text, max);
	return value;
}

/* Seconds without progress that count as a failure. */
static inline int patience(void)
{
	return number(getenv("PATIENCE") ?: "60", 3600);
}

static inline size_t datagram_size(const char *text)
{
	return number(text, UINT16_MAX);
}

static inline union address parse_address(const char *text)
{
	union address address = {};

	if (inet_pton(AF_INET, text, &address.v4.sin_addr) == 1)
		address.any.sa_family = AF_INET;
	else if (inet_pton(AF_INET6, text, &address.v6.sin6_addr) == 1)
		address.any.sa_family = AF_INET6;
	else
		errx(2, "%s is not an IP address", text);
	return address;
}

static inline bool is_multicast(const union address *address)
{
	if (address->any.sa_family == AF_INET)
		return IN_MULTICAST(ntohl(address->v4.sin_addr.s_addr));
	return IN6_IS_ADDR_MULTICAST(&address->v6.sin6_addr);
}

static inline int interface(void)
{
	const char *name = getenv("IFNAME") ?: "ib0";
	int index = if_nametoindex(name);

	if (!index)
		err(1, "%s", name);
	return index;
}

static inline void set_option(int fd, int option, int value)
{
	must(setsockopt(fd, SOL_SOCKET, option, &value, sizeof(value)));
}

/* Moves the caller to the namespace and makes a socket there. */
static inline int socket_in(const char *namespace, int family, int type)
{
	struct timeval timeout = { .tv_sec = patience() };
	char path[256];
	int fd;

	snprintf(path, sizeof(path), "/run/netns/%s", namespace);
	must(setns(must(open(path, O_RDONLY)), CLONE_NEWNET));
	fd = must(socket(family, type, 0));
	must(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)));
	must(setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)));
	return fd;
}

/* Binds to a free port, which it stores in the address. */
static inline int receiver(const char *namespace, union address *address, int type)
{
	union address local = { .any.sa_family = address->any.sa_family };
	int fd = socket_in(namespace, local.any.sa_family, type);
	socklen_t length = sizeof(local);

	must(bind(fd, &local.any, length));
	must(getsockname(fd, &local.any, &length));
	address->v4.sin_port = local.v4.sin_port;
	if (type == SOCK_DGRAM)
		set_option(fd, SO_RCVBUFFORCE, 16 << 20);
	if (is_multicast(address)) {
		struct group_req group = { .gr_interface = interface() };

		memcpy(&group.gr_group, address, sizeof(*address));
		must(setsockopt(fd, local.any.sa_family == AF_INET ? SOL_IP : SOL_IPV6,
				MCAST_JOIN_GROUP, &group, sizeof(group)));
	}
	return fd;
}

static inline int datagram_sender(const char *namespace, const union address *address)
{
	int fd = socket_in(namespace, address->any.sa_family, SOCK_DGRAM);

	set_option(fd, SO_BROADCAST, 1);
	/* The driver's limits should be what holds packets back, not the socket's. */
	set_option(fd, SO_SNDBUFFORCE, 64 << 20);
	if (is_multicast(address))
		set_option(fd, SO_BINDTOIFINDEX, interface());
	return fd;
}
