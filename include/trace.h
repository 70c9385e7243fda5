/* SPDX-License-Identifier: GPL-2.0 */

#include <linux/types.h>

/* Out of line in rust/sys/trace.c, which only the driver links. */
bool sys_trace_state_enabled(void);
void sys_trace_state(const char *dev, const char *state);
void sys_trace_sa(const char *dev, const char *step, const u8 *gid, int status);
void sys_trace_cm(const char *dev, const char *step, const u8 *gid, int status);
bool sys_trace_drop_enabled(void);
void sys_trace_drop(const char *dev, const char *cause, u32 packets);
