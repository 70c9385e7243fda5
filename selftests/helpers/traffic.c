// SPDX-License-Identifier: GPL-2.0
/*
 * Traffic between two network namespaces, from one process, so that a test
 * needs no server to start and wait for. FROM and TO are names in /run/netns.
 * Multicast, broadcast and raw frames use the interface $IFNAME, or ib0.
 */
#include <errno.h>
#include <linux/if_infiniband.h>
#include <linux/if_packet.h>
#include <linux/net_tstamp.h>
#include <linux/pkt_sched.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/udp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <time.h>

#include "sockets.h"

#define USAGE \
	"usage: traffic tcp FROM TO ADDRESS BYTES        checksummed; 0: until SIGTERM\n" \
	"       traffic sendfile FROM TO ADDRESS BYTES   the same from a file\n" \
	"       traffic gso FROM TO ADDRESS SIZE COUNT   as udp, in one send; the last is short\n" \
	"       traffic stamp FROM TO ADDRESS            gets one software transmit timestamp\n" \
	"       traffic udp FROM TO ADDRESS SIZE COUNT   each sent once, all must arrive\n" \
	"       traffic sizes FROM TO ADDRESS FIRST LAST one datagram of each size\n" \
	"       traffic charge FROM TO ADDRESS SIZE      prints the memory that one datagram holds\n" \
	"       traffic reach FROM TO ADDRESS SIZE       repeated until one arrives\n" \
	"       traffic flood FROM ADDRESS SIZE COUNT    to nobody; 0: until killed\n" \
	"       traffic fanout FROM TO ADDRESS OTHER SIZE COUNT   as udp, 100 a second, each after\n" \
	"                                                one to OTHER; prints the longest gap\n" \
	"       traffic flows FROM TO ADDRESS SIZE FLOWS COUNT    sends from each CPU in turn until\n" \
	"                                                COUNT of each flow have come, in order\n" \
	"       traffic hwstamp FROM TO ADDRESS          gets a hardware receive timestamp\n" \
	"       traffic join TO GROUP                    until killed\n" \
	"       traffic frame FROM ETHERTYPE LINK-ADDRESS"

#define DISCARD_PORT 9
#define FLOOD_BURST 16
#define MAX_FLOWS 64
#define BLOCK_WORDS 8192
/* A write of TCP is long enough to fill a packet of BIG TCP. */
#define WRITE_WORDS (2 * BLOCK_WORDS)

struct stream {
	int fd;
	uint64_t bytes;
	uint64_t checksum;
};

static volatile sig_atomic_t stopping;

static void stop(int signal)
{
	stopping = signal;
}

/* A Weyl sequence: no word repeats, so data in the wrong place shows. */
static void fill(uint64_t *block, size_t bytes, uint64_t position)
{
	for (size_t i = 0; i < (bytes + 7) / 8; i++)
		block[i] = (position + i + 1) * 0x9e3779b97f4a7c15;
}

static void account(struct stream *stream, const uint64_t *block, size_t bytes)
{
	uint64_t sum = stream->checksum;

	for (size_t i = 0; i < bytes / 8; i++)
		sum = ((sum << 7 | sum >> 57) ^ block[i]) * 0x100000001b3;
	stream->checksum = sum;
	stream->bytes += bytes;
}

static void *drain(void *argument)
{
	struct stream *stream = argument;
	uint64_t block[BLOCK_WORDS];
	size_t held = 0, got;

	do {
		got = must(TEMP_FAILURE_RETRY(recv(stream->fd, (char *)block + held,
						   sizeof(block) - held, 0)));
		held += got;
		if (held == sizeof(block) || !got) {
			account(stream, block, held);
			held = 0;
		}
	} while (got);
	return NULL;
}

/* The stack gives a neighbour three seconds to answer, and a busy guest's SA can need more. */
static void connect_patiently(int fd, const union address *address)
{
	time_t deadline = time(NULL) + patience();

	while (connect(fd, &address->any, sizeof(*address)))
		if (errno != EHOSTUNREACH || time(NULL) > deadline)
			err(1, "cannot connect");
}

/* Sends from memory, or else by way of a file, whose pages the socket then borrows. */
static void send_stream(char **args, int file)
{
	union address address = parse_address(args[2]);
	uint64_t total = number(args[3], UINT64_MAX), block[WRITE_WORDS];
	int listener = receiver(args[1], &address, SOCK_STREAM);
	struct stream out = { .fd = socket_in(args[0], address.any.sa_family, SOCK_STREAM) };
	struct stream in = {};
	pthread_t thread;

	must(listen(listener, 1));
	if (total)
		must(connect(out.fd, &address.any, sizeof(address)));
	else
		connect_patiently(out.fd, &address);
	in.fd = must(accept(listener, NULL, NULL));
	signal(SIGTERM, stop);
	if (pthread_create(&thread, NULL, drain, &in))
		errx(1, "cannot start the receiver");

	while (total ? out.bytes < total : !stopping) {
		size_t size = sizeof(block), sent = 0;

		if (total && total - out.bytes < size)
			size = total - out.bytes;
		fill(block, size, out.bytes / 8);
		account(&out, block, size);
		if (file >= 0 && must(pwrite(file, block, size, out.bytes - size)) != (long)size)
			errx(1, "the file is full");
		while (file >= 0 && sent < size)
			sent += must(TEMP_FAILURE_RETRY(sendfile(out.fd, file, NULL, size - sent)));
		while (sent < size)
			sent += must(TEMP_FAILURE_RETRY(send(out.fd, (char *)block + sent,
							     size - sent, 0)));
	}
	must(shutdown(out.fd, SHUT_WR));
	pthread_join(thread, NULL);

	printf("sent %lu bytes, checksum %016lx; received %lu, checksum %016lx\n",
	       out.bytes, out.checksum, in.bytes, in.checksum);
	if (!in.bytes || in.bytes != out.bytes || in.checksum != out.checksum)
		errx(1, "the streams differ");
}

static void tcp(char **args)
{
	send_stream(args, -1);
}

static void tcp_from_file(char **args)
{
	send_stream(args, must(memfd_create("traffic", 0)));
}

static void send_numbered(int fd, const union address *address, size_t size, uint64_t index)
{
	uint64_t block[BLOCK_WORDS];

	fill(block, size, index * BLOCK_WORDS);
	must(sendto(fd, block, size, 0, &address->any, sizeof(*address)));
}

static void expect_numbered(int fd, size_t size, uint64_t index)
{
	uint64_t block[BLOCK_WORDS], expected[BLOCK_WORDS];
	ssize_t got = recv(fd, block, sizeof(block), 0);

	if (got < 0)
		err(1, "datagram %lu did not arrive", index);
	fill(expected, size, index * BLOCK_WORDS);
	if ((size_t)got != size || memcmp(block, expected, size))
		errx(1, "datagram %lu is corrupt, lost or out of order", index);
}

static void move_to_cpu(uint64_t turn)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(turn % sysconf(_SC_NPROCESSORS_ONLN), &cpus);
	must(sched_setaffinity(0, sizeof(cpus), &cpus));
}

/* With XPS each CPU has its own queue, and datagrams of an unconnected socket could change places. */
static void stay_on_one_queue(void)
{
	move_to_cpu(must(sched_getcpu()));
}

static void udp(char **args)
{
	union address address = parse_address(args[2]);
	size_t size = datagram_size(args[3]), count = number(args[4], 1000);
	int in = receiver(args[1], &address, SOCK_DGRAM);
	int out = datagram_sender(args[0], &address);

	stay_on_one_queue();
	for (size_t i = 0; i < count; i++)
		send_numbered(out, &address, size, i);
	for (size_t i = 0; i < count; i++)
		expect_numbered(in, size, i);
}

static void sizes(char **args)
{
	union address address = parse_address(args[2]);
	size_t first = datagram_size(args[3]), last = datagram_size(args[4]);
	int in = receiver(args[1], &address, SOCK_DGRAM);
	int out = datagram_sender(args[0], &address);

	if (first > last)
		errx(2, "the first size is above the last");
	for (size_t size = first; size <= last; size++) {
		send_numbered(out, &address, size, size);
		expect_numbered(in, size, size);
	}
}

static void charge(char **args)
{
	union address address = parse_address(args[2]);
	size_t size = datagram_size(args[3]);
	int in = receiver(args[1], &address, SOCK_DGRAM);
	int out = datagram_sender(args[0], &address);
	uint32_t memory[SK_MEMINFO_VARS];
	socklen_t length = sizeof(memory);

	send_numbered(out, &address, size, 0);
	must(recv(in, NULL, 0, MSG_PEEK));
	must(getsockopt(in, SOL_SOCKET, SO_MEMINFO, memory, &length));
	expect_numbered(in, size, 0);
	printf("%u\n", memory[SK_MEMINFO_RMEM_ALLOC]);
}

static void gso(char **args)
{
	union address address = parse_address(args[2]);
	int size = datagram_size(args[3]), count = number(args[4], 64), last = (size + 2) / 3;
	int in = receiver(args[1], &address, SOCK_DGRAM);
	int out = datagram_sender(args[0], &address);
	static uint64_t block[BLOCK_WORDS];
	static char all[sizeof(block)];

	if (!count || (size_t)size * count > sizeof(all))
		errx(2, "one send takes 1 to %zu bytes", sizeof(all));
	for (int i = 0; i < count; i++) {
		fill(block, size, i * BLOCK_WORDS);
		memcpy(all + i * size, block, size);
	}
	must(setsockopt(out, SOL_UDP, UDP_SEGMENT, &size, sizeof(size)));
	must(sendto(out, all, (count - 1) * size + last, 0, &address.any, sizeof(address)));
	for (int i = 0; i < count; i++)
		expect_numbered(in, i < count - 1 ? size : last, i);
}

static int64_t nanoseconds(struct timespec time)
{
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void stamp(char **args)
{
	union address address = parse_address(args[2]);
	int in = receiver(args[1], &address, SOCK_DGRAM);
	struct pollfd out = { .fd = datagram_sender(args[0], &address) };
	struct cmsghdr control[32];
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	struct timespec before, stamped, after;

	set_option(out.fd, SO_TIMESTAMPING, SOF_TIMESTAMPING_TX_SOFTWARE |
		   SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_OPT_TSONLY);
	clock_gettime(CLOCK_REALTIME, &before);
	send_numbered(out.fd, &address, 100, 0);
	expect_numbered(in, 100, 0);
	clock_gettime(CLOCK_REALTIME, &after);
	if (!must(poll(&out, 1, patience() * 1000)))
		errx(1, "no timestamp came");
	must(recvmsg(out.fd, &message, MSG_ERRQUEUE));
	if (!message.msg_controllen || control->cmsg_type != SCM_TIMESTAMPING)
		errx(1, "the report has no timestamp");
	memcpy(&stamped, CMSG_DATA(control), sizeof(stamped));
	if (nanoseconds(stamped) < nanoseconds(before) || nanoseconds(stamped) > nanoseconds(after))
		errx(1, "the timestamp is not between the send and the arrival");
	if (must(poll(&out, 1, 0)))
		errx(1, "a second timestamp came");
}

static void hardware_stamp(char **args)
{
	struct hwtstamp_config config = { .rx_filter = HWTSTAMP_FILTER_ALL };
	struct ifreq request = {};
	union address address = parse_address(args[2]);
	int in = receiver(args[1], &address, SOCK_DGRAM);
	int index = interface(), out = datagram_sender(args[0], &address);
	struct cmsghdr control[32];
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };

	request.ifr_ifindex = index;
	must(ioctl(in, SIOCGIFNAME, &request));
	request.ifr_data = (void *)&config;
	must(ioctl(in, SIOCSHWTSTAMP, &request));
	set_option(in, SO_TIMESTAMPING, SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_RAW_HARDWARE);
	/* As in PTP, the sender asks for a timestamp too. */
	set_option(out, SO_TIMESTAMPING, SOF_TIMESTAMPING_TX_HARDWARE | SOF_TIMESTAMPING_RAW_HARDWARE);
	send_numbered(out, &address, 100, 0);
	must(recvmsg(in, &message, 0));
	if (!message.msg_controllen || control->cmsg_type != SCM_TIMESTAMPING)
		errx(1, "the datagram has no timestamp");
	config.rx_filter = HWTSTAMP_FILTER_NONE;
	must(ioctl(in, SIOCSHWTSTAMP, &request));
}

/* Datagrams may be lost, but none may come after a later one of its flow. */
static void flows(char **args)
{
	union address address = parse_address(args[2]);
	size_t size = datagram_size(args[3]), count = number(args[4], MAX_FLOWS), finished = 0;
	uint64_t wanted = number(args[5], UINT32_MAX), last[MAX_FLOWS] = {}, arrived[MAX_FLOWS] = {};
	int in = receiver(args[1], &address, SOCK_DGRAM), out[MAX_FLOWS];
	time_t deadline = time(NULL) + patience();
	static uint64_t block[BLOCK_WORDS];

	if (size < 2 * sizeof(*block) || !wanted)
		errx(2, "a flow needs a datagram of at least 16 bytes");
	for (size_t flow = 0; flow < count; flow++) {
		out[flow] = datagram_sender(args[0], &address);
		must(connect(out[flow], &address.any, sizeof(address)));
	}
	for (uint64_t round = 1; finished < count; round++) {
		move_to_cpu(round);
		for (size_t flow = 0; flow < count; flow++) {
			block[0] = flow;
			block[1] = round;
			must(send(out[flow], block, size, 0));
		}
		while (recv(in, block, sizeof(block), MSG_DONTWAIT) > 0) {
			if (block[0] >= count || block[1] <= last[block[0]])
				errx(1, "datagram %lu of flow %lu is out of order", block[1], block[0]);
			last[block[0]] = block[1];
			finished += ++arrived[block[0]] == wanted;
		}
		if (time(NULL) > deadline)
			errx(1, "only %zu flows arrived", finished);
	}
}

/* One blocking socket, with the send buffer that every socket starts with, and two destinations. */
static void fanout(char **args)
{
	union address address = parse_address(args[2]), other = parse_address(args[3]);
	size_t size = datagram_size(args[4]), count = number(args[5], UINT32_MAX);
	int in = receiver(args[1], &address, SOCK_DGRAM);
	int out = socket_in(args[0], address.any.sa_family, SOCK_DGRAM);
	int64_t last = 0, longest = 0;
	struct timespec now;

	other.v4.sin_port = htons(DISCARD_PORT);
	if (is_multicast(&other))
		set_option(out, SO_BINDTOIFINDEX, interface());
	for (size_t i = 0; i < count; i++) {
		send_numbered(out, &other, size, i);
		send_numbered(out, &address, size, i);
		expect_numbered(in, size, i);
		clock_gettime(CLOCK_MONOTONIC, &now);
		if (last && nanoseconds(now) - last > longest)
			longest = nanoseconds(now) - last;
		last = nanoseconds(now);
		usleep(10000);
	}
	printf("%ld ms\n", longest / 1000000);
}

/* For a group, which may lose what is sent before the receiver's join completes. */
static void reach(char **args)
{
	union address address = parse_address(args[2]);
	size_t size = datagram_size(args[3]);
	struct pollfd in = { .fd = receiver(args[1], &address, SOCK_DGRAM), .events = POLLIN };
	int out = datagram_sender(args[0], &address);

	for (int tries = 0; tries < patience() * 10; tries++) {
		send_numbered(out, &address, size, 0);
		if (must(poll(&in, 1, 100))) {
			expect_numbered(in.fd, size, 0);
			return;
		}
	}
	errx(1, "nothing arrived");
}

/* Holds an endless flood to a sixteenth of a CPU, however slow that is, so the test can go on. */
static void rest(void)
{
	static clock_t before;
	clock_t now = clock();

	usleep(before ? (now - before) * 15 : 0);
	before = now;
}

/* Errors are ignored: the interface may go away and come back meanwhile. */
static void flood(char **args)
{
	static const char zeros[UINT16_MAX];
	union address address = parse_address(args[1]);
	size_t size = datagram_size(args[2]), count = number(args[3], UINT32_MAX);
	int out = datagram_sender(args[0], &address);

	/*
	 * An endless flood can outrun a slow link and fill the qdisc. In the last
	 * band it does not delay the test's other packets or crowd them out.
	 */
	if (!count)
		set_option(out, SO_PRIORITY, TC_PRIO_BULK);
	address.v4.sin_port = htons(DISCARD_PORT);
	for (size_t i = 1; !count || i <= count; i++) {
		sendto(out, zeros, size, MSG_DONTWAIT, &address.any, sizeof(address));
		if (!count && i % FLOOD_BURST == 0)
			rest();
	}
}

static void join(char **args)
{
	union address address = parse_address(args[1]);

	receiver(args[0], &address, SOCK_DGRAM);
	pause();
}

static void frame(char **args)
{
	static const char payload[64];
	int fd = socket_in(args[0], AF_PACKET, SOCK_DGRAM);
	/* The address is longer than the structure's field for it. */
	union {
		struct sockaddr_ll link;
		unsigned char bytes[sizeof(struct sockaddr_ll) + INFINIBAND_ALEN];
	} to = { .link = {
		.sll_family = AF_PACKET,
		.sll_protocol = htons(number(args[1], UINT16_MAX)),
		.sll_ifindex = interface(),
		.sll_halen = INFINIBAND_ALEN,
	} };
	unsigned char *address = to.bytes + __builtin_offsetof(struct sockaddr_ll, sll_addr);

	if (strlen(args[2]) != INFINIBAND_ALEN * 3 - 1)
		errx(2, "%s is not a link address", args[2]);
	for (int i = 0; i < INFINIBAND_ALEN; i++)
		address[i] = strtoul(args[2] + i * 3, NULL, 16);
	must(sendto(fd, payload, sizeof(payload), 0, (struct sockaddr *)&to, sizeof(to)));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		int arguments;
		void (*run)(char **args);
	} commands[] = {
		{ "tcp", 4, tcp }, { "udp", 5, udp }, { "reach", 4, reach },
		{ "sendfile", 4, tcp_from_file }, { "gso", 5, gso }, { "stamp", 3, stamp },
		{ "flood", 4, flood }, { "join", 2, join }, { "frame", 3, frame },
		{ "sizes", 5, sizes }, { "fanout", 6, fanout }, { "flows", 6, flows },
		{ "hwstamp", 3, hardware_stamp }, { "charge", 4, charge },
	};

	for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++) {
		if (argc == commands[i].arguments + 2 && !strcmp(argv[1], commands[i].name)) {
			commands[i].run(argv + 2);
			return 0;
		}
	}
	fputs(USAGE "\n", stderr);
	return 2;
}
