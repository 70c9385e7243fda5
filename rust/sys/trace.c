// SPDX-License-Identifier: GPL-2.0

#include "trace.h"

#define CREATE_TRACE_POINTS
#include "ipoib_events.h"

bool sys_trace_state_enabled(void)
{
	return trace_ipoib_state_enabled();
}

void sys_trace_state(const char *dev, const char *state)
{
	trace_ipoib_state(dev, state);
}

void sys_trace_sa(const char *dev, const char *step, const u8 *gid, int status)
{
	trace_ipoib_sa(dev, step, gid, status);
}

void sys_trace_cm(const char *dev, const char *step, const u8 *gid, int status)
{
	trace_ipoib_cm(dev, step, gid, status);
}

bool sys_trace_drop_enabled(void)
{
	return trace_ipoib_drop_enabled();
}

void sys_trace_drop(const char *dev, const char *cause, u32 packets)
{
	trace_ipoib_drop(dev, cause, packets);
}
