// SPDX-License-Identifier: GPL-2.0
/*
 * Until it is killed, the host has a socket that may use the memory reserves,
 * as it does while it swaps over the network. The socket serves /dev/nbd0,
 * which is empty.
 */
#include <linux/nbd.h>
#include <sys/ioctl.h>

#include "sockets.h"

int main(void)
{
	int device = must(open("/dev/nbd0", O_RDWR)), pair[2];

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	must(ioctl(device, NBD_SET_SOCK, pair[0]));
	must(ioctl(device, NBD_DO_IT));
	return 0;
}
