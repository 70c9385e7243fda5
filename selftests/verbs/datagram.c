// SPDX-License-Identifier: GPL-2.0
/* Cases for work queues, completion queues, UD QPs and the management agent. */
#include <rdma/ib_mad.h>
#include <rdma/ib_smi.h>

#include "rig.h"

static bool start(struct end *end)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_INIT, .port_num = 1, .qkey = QKEY };

	CHECK(!ib_modify_qp(end->qp, &attr,
			    IB_QP_STATE | IB_QP_PORT | IB_QP_QKEY | IB_QP_PKEY_INDEX));
	CHECK(move_to(end, IB_QPS_RTR));
	attr.qp_state = IB_QPS_RTS;
	return !ib_modify_qp(end->qp, &attr, IB_QP_STATE | IB_QP_SQ_PSN);
}

static bool start_both(struct end *a, struct end *b)
{
	return create_qp(a, IB_QPT_UD, 2 * DEPTH) && create_qp(b, IB_QPT_UD, 2 * DEPTH) &&
	       start(a) && start(b);
}

static struct ib_ud_wr datagram(struct end *from, struct end *to, u64 id, struct ib_sge *sge)
{
	return (struct ib_ud_wr){
		.wr = {
			.wr_id = id,
			.sg_list = sge,
			.num_sge = 1,
			.opcode = IB_WR_SEND,
			.send_flags = IB_SEND_SIGNALED,
		},
		.ah = from->ah,
		.remote_qpn = to->qp->qp_num,
		.remote_qkey = QKEY,
	};
}

static int post(struct end *from, struct end *to, u64 id, u32 length, int flags)
{
	struct ib_sge sge = piece(from, 0, length);
	struct ib_ud_wr wr = datagram(from, to, id, &sge);

	wr.wr.send_flags = flags;
	return ib_post_send(from->qp, &wr.wr, NULL);
}

static bool sends(struct end *from, struct end *to, u32 length)
{
	return !post(from, to, 100, length, IB_SEND_SIGNALED) &&
	       completes(from, 100, IB_WC_SUCCESS);
}

static bool datagram_follows_room_for_a_grh(struct end *a, struct end *b)
{
	CHECK(start_both(a, b) && !post_receive(b, 1, GRH_SIZE + 4096) && sends(a, b, 4096));
	CHECK(completes(b, 1, IB_WC_SUCCESS) && b->wc.opcode == IB_WC_RECV);
	CHECK(b->wc.byte_len == GRH_SIZE + 4096 && !(b->wc.wc_flags & IB_WC_GRH));
	CHECK(b->wc.src_qp == a->qp->qp_num && b->wc.slid == rdma_ah_get_dlid(&b->address));
	return holds_pattern(b, GRH_SIZE, 4096);
}

static bool unsignalled_sends_hold_their_slots(struct end *a, struct end *b)
{
	CHECK(start_both(a, b));
	for (int i = 1; i < DEPTH; i++)
		CHECK(!post(a, b, i, 1, 0));
	CHECK(stays_quiet(a));
	CHECK(!post_receive(b, 1, 100) && !post(a, b, DEPTH, 1, IB_SEND_SIGNALED));
	CHECK(completes(b, 1, IB_WC_SUCCESS));
	CHECK(post(a, b, 0, 1, 0) == -ENOMEM);
	CHECK(completes(a, DEPTH, IB_WC_SUCCESS));
	for (int i = 0; i < DEPTH; i++)
		CHECK(!post(a, b, i, 1, 0));
	return true;
}

static bool chain_stops_at_the_first_bad_request(struct end *a, struct end *b)
{
	struct ib_sge sge = piece(a, 0, 1);
	const struct ib_send_wr *bad;
	struct ib_ud_wr wr[3];

	CHECK(start_both(a, b));
	for (int i = 0; i < ARRAY_SIZE(wr); i++)
		wr[i] = datagram(a, b, i, &sge);
	wr[0].wr.next = &wr[1].wr;
	wr[1].wr.next = &wr[2].wr;
	wr[1].wr.num_sge = MAX_SGE + 1;
	CHECK(ib_post_send(a->qp, &wr[0].wr, &bad) == -EINVAL && bad == &wr[1].wr);
	return completes(a, 0, IB_WC_SUCCESS) && stays_quiet(a);
}

static bool states_and_depths_are_enforced(struct end *a, struct end *b)
{
	CHECK(create_qp(a, IB_QPT_UD, 2 * DEPTH));
	CHECK(post_receive(a, 0, 100) == -EINVAL && post(a, a, 0, 1, 0) == -EINVAL);
	CHECK(!move_to(a, IB_QPS_RTS) && !move_to(a, IB_QPS_INIT) && start(a));
	for (int i = 0; i < DEPTH; i++)
		CHECK(!post_receive(a, i, 100));
	return post_receive(a, 0, 100) == -ENOMEM;
}

static bool events_come_only_when_armed(struct end *a, struct end *b)
{
	const int report = IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS;

	CHECK(start_both(a, b) && !post_receive(b, 1, 100) && sends(a, b, 1));
	CHECK(ib_req_notify_cq(b->cq, report) == 1 && completes(b, 1, IB_WC_SUCCESS));
	CHECK(stays_quiet(b) && atomic_read(&b->completion_events) == 0);
	for (int i = 0; i < 2; i++)
		CHECK(!post_receive(b, i, 100) && sends(a, b, 1) && completes(b, i, IB_WC_SUCCESS));
	CHECK_SOON(atomic_read(&b->completion_events));
	CHECK(stays_quiet(b) && atomic_read(&b->completion_events) == 1);
	return ib_req_notify_cq(b->cq, report) == 0;
}

static bool send_error_stops_sends_but_not_receives(struct end *a, struct end *b)
{
	CHECK(start_both(a, b) && !post(a, b, 1, 4097, 0) && !post(a, b, 2, 1, 0));
	CHECK(completes(a, 1, IB_WC_LOC_LEN_ERR) && a->wc.opcode != IB_WC_SEND);
	CHECK(completes(a, 2, IB_WC_WR_FLUSH_ERR) && state_is(a, IB_QPS_SQE));
	CHECK(!post_receive(a, 3, 100) && sends(b, a, 1) && completes(a, 3, IB_WC_SUCCESS));
	return move_to(a, IB_QPS_RTS) && sends(a, b, 1);
}

static bool keys_are_enforced(struct end *a, struct end *b)
{
	struct ib_sge sge = piece(a, 0, 1);
	struct ib_ud_wr wr;

	CHECK(start_both(a, b) && !post_receive(b, 1, 100));
	wr = datagram(a, b, 2, &sge);
	wr.remote_qkey = QKEY + 1;
	CHECK(!ib_post_send(a->qp, &wr.wr, NULL) && completes(a, 2, IB_WC_SUCCESS));
	CHECK(stays_quiet(b));
	/* The top bit asks for the QP's own. */
	wr.remote_qkey = BIT(31);
	CHECK(!ib_post_send(a->qp, &wr.wr, NULL) && completes(a, 2, IB_WC_SUCCESS));
	CHECK(completes(b, 1, IB_WC_SUCCESS));
	sge.lkey = 0;
	return !ib_post_send(a->qp, &wr.wr, NULL) && completes(a, 2, IB_WC_LOC_PROT_ERR);
}

static bool short_buffer_is_left_untouched(struct end *a, struct end *b)
{
	CHECK(start_both(a, b) && !post_receive(b, 1, GRH_SIZE + 9) && sends(a, b, 10));
	CHECK(completes(b, 1, IB_WC_LOC_LEN_ERR));
	ib_dma_sync_single_for_cpu(b->device, b->dma, BUFFER_SIZE, DMA_BIDIRECTIONAL);
	return !memchr_inv(b->buffer, 0, 100);
}

static bool error_flushes_and_reset_forgets(struct end *a, struct end *b)
{
	CHECK(start_both(a, b) && !post_receive(a, 1, 100) && move_to(a, IB_QPS_ERR));
	CHECK(completes(a, 1, IB_WC_WR_FLUSH_ERR) && !(a->wc.opcode & IB_WC_RECV));
	CHECK(!post_receive(a, 2, 100) && completes(a, 2, IB_WC_WR_FLUSH_ERR));
	CHECK(!post(a, b, 3, 1, 0));
	CHECK_SOON(ib_req_notify_cq(a->cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS));
	return move_to(a, IB_QPS_RESET) && stays_quiet(a) && start(a) && sends(a, b, 1);
}

static bool misuse_handle_destroyed_in_use(struct end *a, struct end *b)
{
	CHECK(start_both(a, b) && !post(a, b, 1, 1, 0));
	rdma_destroy_ah(a->ah, RDMA_DESTROY_AH_SLEEPABLE);
	a->ah = NULL;
	return true;
}

static bool misuse_handle_of_another_pd(struct end *a, struct end *b)
{
	struct ib_sge sge = piece(a, 0, 1);
	struct ib_ud_wr wr;

	CHECK(start_both(a, b));
	wr = datagram(b, a, 1, &sge);
	return ib_post_send(a->qp, &wr.wr, NULL) == -EFAULT;
}

static bool misuse_cq_overrun(struct end *a, struct end *b)
{
	CHECK(create_qp(a, IB_QPT_UD, 2) && start(a));
	for (int i = 0; i < 3; i++)
		CHECK(!post(a, a, i, 1, IB_SEND_SIGNALED));
	CHECK_SOON(test_bit(IB_EVENT_CQ_ERR, &a->events));
	return true;
}

/* Returns the LID in the PortInfo that a direct call gets, or 0. */
static u16 local_lid(struct end *end)
{
	struct ib_smp request = {
		.base_version = IB_MGMT_BASE_VERSION,
		.mgmt_class = IB_MGMT_CLASS_SUBN_LID_ROUTED,
		.class_version = 1,
		.method = IB_MGMT_METHOD_GET,
		.attr_id = IB_SMP_ATTR_PORT_INFO,
		.attr_mod = cpu_to_be32(1),
	}, reply;
	size_t size = sizeof(reply);
	u16 pkey_index = 0;
	int result;

	result = end->device->ops.process_mad(end->device, IB_MAD_IGNORE_MKEY, 1, NULL, NULL,
					      (void *)&request, (void *)&reply, &size, &pkey_index);
	if (result != (IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY) || reply.status)
		return 0;
	return be16_to_cpu(((struct ib_port_info *)reply.data)->lid);
}

/* h2 has local_port_info=0. */
static bool local_port_info_can_be_refused(struct end *a, struct end *b)
{
	CHECK(local_lid(a) == rdma_ah_get_dlid(&b->address));
	return local_lid(b) == 0;
}

const struct test_case datagram_cases[] = {
	CASE(datagram_follows_room_for_a_grh),
	CASE(unsignalled_sends_hold_their_slots),
	CASE(chain_stops_at_the_first_bad_request),
	CASE(states_and_depths_are_enforced),
	CASE(events_come_only_when_armed),
	CASE(send_error_stops_sends_but_not_receives),
	CASE(keys_are_enforced),
	CASE(short_buffer_is_left_untouched),
	CASE(error_flushes_and_reset_forgets),
	CASE(misuse_handle_destroyed_in_use),
	CASE(misuse_handle_of_another_pd),
	CASE(misuse_cq_overrun),
	CASE(local_port_info_can_be_refused),
	{}
};
