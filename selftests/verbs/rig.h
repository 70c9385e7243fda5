/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SOFTIB_TEST_RIG_H
#define SOFTIB_TEST_RIG_H

#include <rdma/ib_verbs.h>

#define DEPTH 8
#define MAX_SGE 19
#define BUFFER_SIZE (128 * 1024)
#define GRH_SIZE sizeof(struct ib_grh)
#define QKEY 0x1234

/* Port 1 of one HCA, with one of each object. Whatever is not NULL is freed after the case. */
struct end {
	struct ib_device *device;
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_srq *srq;
	struct ib_qp *qp;
	/* Leads to the other end. */
	struct ib_ah *ah;
	struct rdma_ah_attr address;
	u8 *buffer;
	u64 dma;
	atomic_t completion_events;
	/* One bit for each enum ib_event_type that was reported. */
	unsigned long events;
	/* The last completion that completes() saw. */
	struct ib_wc wc;
};

struct test_case {
	const char *name;
	bool (*run)(struct end *a, struct end *b);
};

#define CASE(function) { #function, function }

extern const struct test_case datagram_cases[], reliable_cases[];

/* Ends the function with false. */
#define CHECK(condition) do {								\
	if (!(condition)) {								\
		pr_info("softib_test: %s:%d: not true: %s\n", __func__, __LINE__,	\
			#condition);							\
		return false;								\
	}										\
} while (0)

/* Gives the condition five seconds to become true. */
#define CHECK_SOON(condition) do {							\
	unsigned long deadline = jiffies + 5 * HZ;					\
											\
	while (!(condition)) {								\
		CHECK(time_before(jiffies, deadline) && #condition);			\
		usleep_range(500, 1000);						\
	}										\
} while (0)

bool create_qp(struct end *end, enum ib_qp_type type, int cq_depth);
bool move_to(struct end *end, enum ib_qp_state state);
bool state_is(struct end *end, enum ib_qp_state state);
struct ib_sge piece(struct end *end, u32 offset, u32 length);
int post_receive(struct end *end, u64 id, u32 length);
bool completes(struct end *end, u64 id, enum ib_wc_status status);
bool stays_quiet(struct end *end);
bool holds_pattern(struct end *end, u32 offset, u32 length);

#endif
