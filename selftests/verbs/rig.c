// SPDX-License-Identifier: GPL-2.0
/*
 * A consumer of the verbs that makes the mistakes a real driver does not, to
 * show that softib catches them. Writing the name of a case to the parameter
 * "run" runs it between the HCAs h1 and h2, and fails if it does.
 */
#include <linux/module.h>

#include "rig.h"

static const char *const names[] = { "h1", "h2" };
static const struct test_case *const suites[] = { datagram_cases, reliable_cases };

/* Held while a case runs, so that its devices stay. */
static DEFINE_MUTEX(devices_lock);
static struct ib_device *devices[ARRAY_SIZE(names)];

/* The period is prime, so that a piece in the wrong place shows. */
static u8 pattern(u32 offset)
{
	return offset % 251 + 1;
}

static void completion_handler(struct ib_cq *cq, void *context)
{
	struct end *end = context;

	atomic_inc(&end->completion_events);
}

static void event_handler(struct ib_event *event, void *context)
{
	struct end *end = context;

	set_bit(event->event, &end->events);
}

/* Makes the CQ and the QP, on the SRQ if there is one. */
bool create_qp(struct end *end, enum ib_qp_type type, int cq_depth)
{
	struct ib_cq_init_attr cq_attr = { .cqe = cq_depth };
	struct ib_qp_init_attr attr = {
		.event_handler = event_handler,
		.qp_context = end,
		.srq = end->srq,
		.cap = { DEPTH, DEPTH, MAX_SGE, MAX_SGE },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = type,
	};
	struct ib_cq *cq;
	struct ib_qp *qp;

	cq = ib_create_cq(end->device, completion_handler, event_handler, end, &cq_attr);
	CHECK(!IS_ERR(cq));
	end->cq = attr.send_cq = attr.recv_cq = cq;
	qp = ib_create_qp(end->pd, &attr);
	CHECK(!IS_ERR(qp));
	end->qp = qp;
	return true;
}

bool move_to(struct end *end, enum ib_qp_state state)
{
	struct ib_qp_attr attr = { .qp_state = state };

	return !ib_modify_qp(end->qp, &attr, IB_QP_STATE);
}

bool state_is(struct end *end, enum ib_qp_state state)
{
	struct ib_qp_init_attr init;
	struct ib_qp_attr attr;

	return !ib_query_qp(end->qp, &attr, IB_QP_STATE, &init) && attr.qp_state == state;
}

struct ib_sge piece(struct end *end, u32 offset, u32 length)
{
	return (struct ib_sge){ end->dma + offset, length, end->pd->local_dma_lkey };
}

int post_receive(struct end *end, u64 id, u32 length)
{
	struct ib_sge sge = piece(end, 0, length);
	struct ib_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 };

	return end->srq ? ib_post_srq_recv(end->srq, &wr, NULL) : ib_post_recv(end->qp, &wr, NULL);
}

/* The next completion is this one. */
bool completes(struct end *end, u64 id, enum ib_wc_status status)
{
	struct ib_wc *wc = &end->wc;

	CHECK_SOON(ib_poll_cq(end->cq, 1, wc) == 1);
	if (wc->wr_id == id && wc->status == status && wc->qp == end->qp)
		return true;
	pr_info("softib_test: request %llu: %s\n", wc->wr_id, ib_wc_status_msg(wc->status));
	return false;
}

/* No completion comes. */
bool stays_quiet(struct end *end)
{
	msleep(20);
	return ib_poll_cq(end->cq, 1, &end->wc) == 0;
}

/* The buffer has, at this offset, the start of what the first end's buffer holds. */
bool holds_pattern(struct end *end, u32 offset, u32 length)
{
	ib_dma_sync_single_for_cpu(end->device, end->dma, BUFFER_SIZE, DMA_BIDIRECTIONAL);
	for (u32 i = 0; i < length; i++)
		CHECK(end->buffer[offset + i] == pattern(i));
	return true;
}

static bool open_end(struct end *end, struct ib_device *device, struct ib_device *peer, bool fill)
{
	struct ib_port_attr port;
	struct ib_pd *pd;
	struct ib_ah *ah;
	u64 dma;

	CHECK(device && peer);
	end->device = device;
	end->buffer = kzalloc(BUFFER_SIZE, GFP_KERNEL);
	CHECK(end->buffer);
	for (u32 i = 0; fill && i < BUFFER_SIZE; i++)
		end->buffer[i] = pattern(i);
	dma = ib_dma_map_single(device, end->buffer, BUFFER_SIZE, DMA_BIDIRECTIONAL);
	CHECK(!ib_dma_mapping_error(device, dma));
	end->dma = dma;

	pd = ib_alloc_pd(device, 0);
	CHECK(!IS_ERR(pd));
	end->pd = pd;
	CHECK(!ib_query_port(peer, 1, &port) && port.state == IB_PORT_ACTIVE);
	end->address.type = RDMA_AH_ATTR_TYPE_IB;
	rdma_ah_set_port_num(&end->address, 1);
	rdma_ah_set_dlid(&end->address, port.lid);
	ah = rdma_create_ah(pd, &end->address, RDMA_CREATE_AH_SLEEPABLE);
	CHECK(!IS_ERR(ah));
	end->ah = ah;
	return true;
}

static void close_end(struct end *end)
{
	if (end->qp)
		ib_destroy_qp(end->qp);
	if (end->srq)
		ib_destroy_srq(end->srq);
	if (end->cq)
		ib_destroy_cq(end->cq);
	if (end->ah)
		rdma_destroy_ah(end->ah, RDMA_DESTROY_AH_SLEEPABLE);
	if (end->pd)
		ib_dealloc_pd(end->pd);
	if (end->dma)
		ib_dma_unmap_single(end->device, end->dma, BUFFER_SIZE, DMA_BIDIRECTIONAL);
	kfree(end->buffer);
}

static int run_case(const struct test_case *test)
{
	struct end a = {}, b = {};
	bool passed;

	guard(mutex)(&devices_lock);
	passed = open_end(&a, devices[0], devices[1], true) &&
		 open_end(&b, devices[1], devices[0], false) && test->run(&a, &b);
	close_end(&a);
	close_end(&b);
	return passed ? 0 : -EIO;
}

static int run_set(const char *name, const struct kernel_param *param)
{
	for (int suite = 0; suite < ARRAY_SIZE(suites); suite++)
		for (const struct test_case *test = suites[suite]; test->name; test++)
			if (sysfs_streq(name, test->name))
				return run_case(test);
	return -ENOENT;
}

static const struct kernel_param_ops run_ops = { .set = run_set };
module_param_cb(run, &run_ops, NULL, 0200);

static int add_device(struct ib_device *device)
{
	int index = match_string(names, ARRAY_SIZE(names), dev_name(&device->dev));

	if (index < 0)
		return -EOPNOTSUPP;
	guard(mutex)(&devices_lock);
	devices[index] = device;
	return 0;
}

static void remove_device(struct ib_device *device, void *data)
{
	guard(mutex)(&devices_lock);
	for (int i = 0; i < ARRAY_SIZE(devices); i++)
		if (devices[i] == device)
			devices[i] = NULL;
}

static struct ib_client client = {
	.name = "softib_test",
	.add = add_device,
	.remove = remove_device,
};

module_driver(client, ib_register_client, ib_unregister_client);
MODULE_DESCRIPTION("Tests of softib's verbs");
MODULE_LICENSE("GPL");
