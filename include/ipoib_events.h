/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM ipoib_rs

#if !defined(_IPOIB_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define _IPOIB_EVENTS_H

#include <linux/tracepoint.h>

TRACE_EVENT(ipoib_state,
	TP_PROTO(const char *dev, const char *state),
	TP_ARGS(dev, state),
	TP_STRUCT__entry(
		__string(dev, dev)
		__string(state, state)
	),
	TP_fast_assign(
		strcpy(__get_str(dev), dev);
		strcpy(__get_str(state), state);
	),
	TP_printk("dev=%s %s", __get_str(dev), __get_str(state))
);

DECLARE_EVENT_CLASS(ipoib_exchange,
	TP_PROTO(const char *dev, const char *step, const u8 *gid, int status),
	TP_ARGS(dev, step, gid, status),
	TP_STRUCT__entry(
		__string(dev, dev)
		__string(step, step)
		__array(u8, gid, 16)
		__field(int, status)
	),
	TP_fast_assign(
		strcpy(__get_str(dev), dev);
		strcpy(__get_str(step), step);
		memcpy(__entry->gid, gid, 16);
		__entry->status = status;
	),
	TP_printk("dev=%s step=%s gid=%pI6c status=%d", __get_str(dev), __get_str(step),
		  __entry->gid, __entry->status)
);

DEFINE_EVENT(ipoib_exchange, ipoib_sa,
	TP_PROTO(const char *dev, const char *step, const u8 *gid, int status),
	TP_ARGS(dev, step, gid, status)
);

DEFINE_EVENT(ipoib_exchange, ipoib_cm,
	TP_PROTO(const char *dev, const char *step, const u8 *gid, int status),
	TP_ARGS(dev, step, gid, status)
);

TRACE_EVENT(ipoib_drop,
	TP_PROTO(const char *dev, const char *cause, u32 packets),
	TP_ARGS(dev, cause, packets),
	TP_STRUCT__entry(
		__string(dev, dev)
		__string(cause, cause)
		__field(u32, packets)
	),
	TP_fast_assign(
		strcpy(__get_str(dev), dev);
		strcpy(__get_str(cause), cause);
		__entry->packets = packets;
	),
	TP_printk("dev=%s cause=%s packets=%u", __get_str(dev), __get_str(cause), __entry->packets)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE ipoib_events
#include <trace/define_trace.h>
