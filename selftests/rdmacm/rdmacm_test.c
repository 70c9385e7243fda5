// SPDX-License-Identifier: GPL-2.0
/*
 * Connects by IP address through rdma_cm, as NFS/RDMA or NVMe-oF would.
 *
 * Write "CLIENT SERVER ADDRESS rc|ud" to the parameter "connect"; the first two
 * are the writer's descriptors of network namespaces. The server listens on
 * every address. Reading then gives "INTERFACE HCA:PORT", where it accepted.
 */
#include <linux/inet.h>
#include <linux/module.h>
#include <linux/netdevice.h>
#include <rdma/rdma_cm.h>

#define RESOLVE_MS 10000
#define PATIENCE (60 * HZ)

struct end {
	struct net *net;
	struct rdma_cm_id *id;
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct completion done;
	int error;
};

/* The module's parameter lock allows one attempt at a time. */
static struct end client, server;
static char accepted[IFNAMSIZ + IB_DEVICE_NAME_MAX + 12];

static int create_qp(struct end *end)
{
	struct ib_qp_init_attr attr = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = end->id->qp_type,
	};

	end->pd = ib_alloc_pd(end->id->device, 0);
	if (IS_ERR(end->pd))
		return PTR_ERR(end->pd);
	end->cq = ib_alloc_cq(end->id->device, NULL, 2, 0, IB_POLL_DIRECT);
	if (IS_ERR(end->cq))
		return PTR_ERR(end->cq);
	attr.send_cq = end->cq;
	attr.recv_cq = end->cq;
	return rdma_create_qp(end->id, end->pd, &attr);
}

static void release(struct end *end)
{
	if (!IS_ERR_OR_NULL(end->id)) {
		if (end->id->qp)
			rdma_destroy_qp(end->id);
		rdma_destroy_id(end->id);
	}
	if (!IS_ERR_OR_NULL(end->cq))
		ib_free_cq(end->cq);
	if (!IS_ERR_OR_NULL(end->pd))
		ib_dealloc_pd(end->pd);
	if (!IS_ERR_OR_NULL(end->net))
		put_net(end->net);
}

static int accept_request(struct rdma_cm_id *id)
{
	struct rdma_conn_param param = {};
	struct net_device *dev;

	/* rdma_cm binds the request to the interface that the IPoIB driver named. */
	dev = dev_get_by_index(server.net, id->route.addr.dev_addr.bound_dev_if);
	snprintf(accepted, sizeof(accepted), "%s %s:%u", dev ? dev->name : "none",
		 dev_name(&id->device->dev), id->port_num);
	dev_put(dev);
	server.id = id;
	return create_qp(&server) ?: rdma_accept(id, &param);
}

static int handle_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct end *end = id->context;

	switch (event->event) {
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		if (server.id)
			return -EBUSY;
		end->error = accept_request(id);
		/* A datagram service hears nothing more. */
		if (!end->error && id->qp_type == IB_QPT_RC)
			return 0;
		break;
	case RDMA_CM_EVENT_ADDR_RESOLVED:
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
	case RDMA_CM_EVENT_ESTABLISHED:
		break;
	case RDMA_CM_EVENT_REJECTED:
		end->error = -ECONNREFUSED;
		break;
	default:
		end->error = event->status < 0 ? event->status : -EHOSTUNREACH;
	}
	complete(&end->done);
	return 0;
}

static int next_event(struct end *end)
{
	return wait_for_completion_timeout(&end->done, PATIENCE) ? end->error : -ETIMEDOUT;
}

static int connect_to(struct sockaddr_storage *address, enum ib_qp_type type)
{
	/* The IPoIB port space takes its Q_Key from the driver's broadcast membership. */
	enum rdma_ucm_port_space space = type == IB_QPT_RC ? RDMA_PS_TCP : RDMA_PS_IPOIB;
	struct sockaddr_storage any = { .ss_family = address->ss_family };
	struct rdma_conn_param param = {};
	struct rdma_cm_id *listener;
	int error;

	client.id = rdma_create_id(client.net, handle_event, &client, space, type);
	if (IS_ERR(client.id))
		return PTR_ERR(client.id);
	listener = rdma_create_id(server.net, handle_event, &server, space, type);
	if (IS_ERR(listener))
		return PTR_ERR(listener);

	error = rdma_bind_addr(listener, (struct sockaddr *)&any) ?: rdma_listen(listener, 1);
	/* Both families keep the port at this offset. */
	((struct sockaddr_in *)address)->sin_port =
		((struct sockaddr_in *)&listener->route.addr.src_addr)->sin_port;
	error = error ?: rdma_resolve_addr(client.id, NULL, (struct sockaddr *)address, RESOLVE_MS);
	error = error ?: next_event(&client);
	error = error ?: rdma_resolve_route(client.id, RESOLVE_MS) ?: next_event(&client);
	error = error ?: create_qp(&client) ?: rdma_connect(client.id, &param);
	error = error ?: next_event(&client) ?: next_event(&server);
	rdma_destroy_id(listener);
	return error;
}

static int open_end(struct end *end, int namespace)
{
	*end = (struct end){ .net = get_net_ns_by_fd(namespace) };
	init_completion(&end->done);
	return PTR_ERR_OR_ZERO(end->net);
}

static int connect_set(const char *value, const struct kernel_param *param)
{
	struct sockaddr_storage address = {};
	int from, to, error;
	char text[48], type[3];

	accepted[0] = 0;
	if (sscanf(value, "%d %d %47s %2s", &from, &to, text, type) != 4 ||
	    (strcmp(type, "rc") && strcmp(type, "ud")))
		return -EINVAL;
	error = open_end(&client, from);
	if (error)
		return error;
	error = open_end(&server, to) ?:
		inet_pton_with_scope(client.net, AF_UNSPEC, text, NULL, &address) ?:
		connect_to(&address, strcmp(type, "rc") ? IB_QPT_UD : IB_QPT_RC);
	release(&client);
	release(&server);
	return error;
}

static int connect_get(char *buffer, const struct kernel_param *param)
{
	return sysfs_emit(buffer, "%s\n", accepted);
}

static const struct kernel_param_ops connect_ops = { .set = connect_set, .get = connect_get };
module_param_cb(connect, &connect_ops, NULL, 0600);

MODULE_DESCRIPTION("Connects through rdma_cm for the IPoIB selftests");
MODULE_LICENSE("GPL");
