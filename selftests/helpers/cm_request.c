// SPDX-License-Identifier: GPL-2.0
/*
 * Sends one IPoIB connection request (RFC 4755) with chosen private data, as a
 * broken peer would. Offsets are those of the REQ message in chapter 12 of the
 * InfiniBand specification. The answer goes to the kernel, which ignores it.
 * $SERVICE gives another prefix for the service ID.
 */
#include <endian.h>
#include <err.h>
#include <infiniband/umad.h>
#include <infiniband/umad_cm.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CM_CLASS_VERSION 2
#define IPOIB_SERVICE_PREFIX "0x1000000000000000"

static void put(uint8_t *field, int bytes, uint64_t value)
{
	while (bytes--) {
		field[bytes] = value;
		value >>= 8;
	}
}

int main(int argc, char **argv)
{
	uint64_t lid, guid, qpn, id = getpid();
	struct umad_packet *mad;
	umad_port_t port;
	int fd, agent;
	uint8_t *req;
	void *umad;

	if (argc != 7)
		errx(2, "usage: cm_request FROM-HCA LID GUID LISTENER-QPN OWN-QPN RECEIVE-SIZE");
	lid = strtoull(argv[2], NULL, 0);
	guid = strtoull(argv[3], NULL, 0);
	qpn = strtoull(argv[4], NULL, 0);

	fd = umad_open_port(argv[1], 1);
	if (fd < 0 || umad_get_port(argv[1], 1, &port))
		errx(1, "cannot open port 1 of %s", argv[1]);
	agent = umad_register(fd, UMAD_CLASS_CM, CM_CLASS_VERSION, 0, NULL);
	umad = calloc(1, umad_size() + sizeof(*mad));
	if (agent < 0 || !umad)
		errx(1, "cannot register an agent");

	mad = umad_get_mad(umad);
	mad->mad_hdr = (struct umad_hdr){
		.base_version = UMAD_BASE_VERSION,
		.mgmt_class = UMAD_CLASS_CM,
		.class_version = CM_CLASS_VERSION,
		.method = UMAD_METHOD_SEND,
		.tid = htobe64(id),
		.attr_id = htobe16(UMAD_CM_ATTR_REQ),
	};
	req = mad->data;
	put(req + 0, 4, id);				/* communication ID */
	put(req + 8, 8, strtoull(getenv("SERVICE") ?: IPOIB_SERVICE_PREFIX, NULL, 0) | qpn);
	put(req + 16, 8, be64toh(port.port_guid));
	put(req + 32, 3, 0x800000 | id);		/* an RC QP that does not exist */
	put(req + 43, 1, 16 << 3);			/* remote CM timeout; RC */
	put(req + 47, 1, 16 << 3);			/* local CM timeout; no retries */
	put(req + 48, 2, 0xffff);			/* P_Key */
	put(req + 50, 1, 4 << 4);			/* path MTU of 2048 */
	put(req + 52, 2, port.base_lid);
	put(req + 54, 2, lid);
	put(req + 56, 8, be64toh(port.gid_prefix));
	put(req + 64, 8, be64toh(port.port_guid));
	put(req + 72, 8, be64toh(port.gid_prefix));
	put(req + 80, 8, guid);
	put(req + 91, 1, 3);				/* 10 Gb/s */
	put(req + 94, 1, 1 << 3);			/* SL 0; subnet local */
	put(req + 95, 1, 14 << 3);			/* ACK timeout */
	put(req + 140, 4, strtoull(argv[5], NULL, 0));
	put(req + 144, 4, strtoull(argv[6], NULL, 0));

	umad_set_addr(umad, lid, 1, 0, UMAD_QKEY);
	if (umad_send(fd, agent, umad, sizeof(*mad), 0, 0))
		errx(1, "cannot send the request");
	return 0;
}
