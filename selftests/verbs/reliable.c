// SPDX-License-Identifier: GPL-2.0
/* Cases for RC QPs and SRQs. They check that no wait ends early, never that one is short. */
#include "rig.h"

/* The sequence number wraps within the first long message. */
#define PSN 0xfffffe

#define ACK_TIMEOUT 12
#define ACK_TIMEOUT_US 16777
#define RETRIES 2
#define RNR_TIMER IB_RNR_TIMER_015_36
#define RNR_TIMER_US 15360
#define RNR_FOREVER 7

static bool ready_to_receive(struct end *end, struct end *peer)
{
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_INIT,
		.port_num = 1,
		.ah_attr = end->address,
		.path_mtu = IB_MTU_2048,
		.dest_qp_num = peer->qp->qp_num,
		.rq_psn = PSN,
		.min_rnr_timer = RNR_TIMER,
	};

	CHECK(!ib_modify_qp(end->qp, &attr,
			    IB_QP_STATE | IB_QP_PORT | IB_QP_PKEY_INDEX | IB_QP_ACCESS_FLAGS));
	attr.qp_state = IB_QPS_RTR;
	return !ib_modify_qp(end->qp, &attr,
			     IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN |
			     IB_QP_RQ_PSN | IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER);
}

/* Leaves the receiver in RTR. */
static bool connect(struct end *a, struct end *b, u32 psn, u8 rnr_retries)
{
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_RTS,
		.sq_psn = psn,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = RETRIES,
		.rnr_retry = rnr_retries,
	};

	CHECK(create_qp(a, IB_QPT_RC, 2 * DEPTH) && create_qp(b, IB_QPT_RC, 2 * DEPTH));
	CHECK(ready_to_receive(a, b) && ready_to_receive(b, a));
	return !ib_modify_qp(a->qp, &attr,
			     IB_QP_STATE | IB_QP_SQ_PSN | IB_QP_TIMEOUT | IB_QP_RETRY_CNT |
			     IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC);
}

static bool post_list(struct end *end, u64 id, struct ib_sge *list, int count)
{
	struct ib_send_wr wr = {
		.wr_id = id,
		.sg_list = list,
		.num_sge = count,
		.opcode = IB_WR_SEND,
		.send_flags = IB_SEND_SIGNALED,
	};

	return !ib_post_send(end->qp, &wr, NULL);
}

static bool post(struct end *end, u64 id, u32 length)
{
	struct ib_sge sge = piece(end, 0, length);

	return post_list(end, id, &sge, 1);
}

/* A send fails, no sooner than it should, and takes the next one with it. */
static bool fails_after(struct end *end, enum ib_wc_status status, s64 microseconds)
{
	ktime_t start = ktime_get();

	CHECK(post(end, 1, 100) && post(end, 2, 100) && completes(end, 1, status));
	CHECK(ktime_us_delta(ktime_get(), start) >= microseconds);
	return completes(end, 2, IB_WC_WR_FLUSH_ERR) && state_is(end, IB_QPS_ERR);
}

static bool message_is_gathered_and_scattered(struct end *a, struct end *b)
{
	const u32 sent = 3449, taken = 4096, length = MAX_SGE * sent;
	struct ib_sge list[MAX_SGE];
	struct ib_recv_wr wr = { .wr_id = 1, .sg_list = list, .num_sge = 17 };

	CHECK(connect(a, b, PSN, 0));
	for (int i = 0; i < wr.num_sge; i++)
		list[i] = piece(b, i * taken, taken);
	CHECK(!ib_post_recv(b->qp, &wr, NULL) && !post_receive(b, 2, 0));
	for (int i = 0; i < MAX_SGE; i++)
		list[i] = piece(a, i * sent, sent);
	CHECK(post_list(a, 3, list, MAX_SGE) && post_list(a, 4, NULL, 0));
	CHECK(completes(b, 1, IB_WC_SUCCESS) && b->wc.byte_len == length);
	CHECK(completes(b, 2, IB_WC_SUCCESS) && b->wc.byte_len == 0);
	CHECK_SOON(test_bit(IB_EVENT_COMM_EST, &b->events));
	return holds_pattern(b, 0, length);
}

static bool rnr_retries_wait_and_run_out(struct end *a, struct end *b)
{
	return connect(a, b, PSN, 3) && fails_after(a, IB_WC_RNR_RETRY_EXC_ERR, 3 * RNR_TIMER_US);
}

static bool rnr_retries_can_be_endless(struct end *a, struct end *b)
{
	CHECK(connect(a, b, PSN, RNR_FOREVER) && post(a, 1, 100));
	fsleep(12 * RNR_TIMER_US);
	CHECK(stays_quiet(a) && !post_receive(b, 2, 100));
	return completes(a, 1, IB_WC_SUCCESS) && completes(b, 2, IB_WC_SUCCESS);
}

static bool wrong_sequence_number_times_out(struct end *a, struct end *b)
{
	CHECK(connect(a, b, PSN + 1, 0) && !post_receive(b, 3, 100));
	return fails_after(a, IB_WC_RETRY_EXC_ERR, (RETRIES + 1) * ACK_TIMEOUT_US) &&
	       stays_quiet(b);
}

static bool long_message_fails_both_ends(struct end *a, struct end *b)
{
	CHECK(connect(a, b, PSN, 0) && !post_receive(b, 3, 99) && !post_receive(b, 4, 100));
	CHECK(fails_after(a, IB_WC_REM_INV_REQ_ERR, 0));
	return completes(b, 3, IB_WC_LOC_LEN_ERR) && completes(b, 4, IB_WC_WR_FLUSH_ERR);
}

static bool error_ends_a_wait(struct end *a, struct end *b)
{
	CHECK(connect(a, b, PSN, RNR_FOREVER) && post(a, 1, 100) && stays_quiet(a));
	return move_to(a, IB_QPS_ERR) && completes(a, 1, IB_WC_WR_FLUSH_ERR);
}

static bool failed_qp_leaves_the_srq_alone(struct end *a, struct end *b)
{
	struct ib_srq_init_attr attr = { .attr = { .max_wr = DEPTH, .max_sge = 17 } };
	struct ib_srq *srq = ib_create_srq(b->pd, &attr);

	CHECK(!IS_ERR(srq));
	b->srq = srq;
	CHECK(connect(a, b, PSN, 0) && !post_receive(b, 1, 100) && !post_receive(b, 2, 100));
	CHECK(post(a, 3, 100) && completes(b, 1, IB_WC_SUCCESS) && holds_pattern(b, 0, 100));
	CHECK(!test_bit(IB_EVENT_QP_LAST_WQE_REACHED, &b->events) && move_to(b, IB_QPS_ERR));
	CHECK_SOON(test_bit(IB_EVENT_QP_LAST_WQE_REACHED, &b->events));
	return post_list(b, 4, NULL, 0) && completes(b, 4, IB_WC_WR_FLUSH_ERR) && stays_quiet(b);
}

const struct test_case reliable_cases[] = {
	CASE(message_is_gathered_and_scattered),
	CASE(rnr_retries_wait_and_run_out),
	CASE(rnr_retries_can_be_endless),
	CASE(wrong_sequence_number_times_out),
	CASE(long_message_fails_both_ends),
	CASE(error_ends_a_wait),
	CASE(failed_qp_leaves_the_srq_alone),
	{}
};
