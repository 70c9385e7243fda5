# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The kernel's tracepoints.

TRACING=/sys/kernel/tracing

_mount_tracing() { [[ -d $TRACING/events ]] || mount -t tracefs tracefs "$TRACING"; }

# trace_function NAME: records each call of a function of the kernel, and its caller, until clean-up.
trace_function()
{
	_mount_tracing
	[[ -e $TRACING/set_ftrace_filter ]] || skip "needs CONFIG_FUNCTION_TRACER"
	defer put "$TRACING/set_ftrace_filter" ''
	put "$TRACING/set_ftrace_filter" "$1"
	put_for_now "$TRACING/current_tracer" function
	defer put "$TRACING/tracing_on" 1
}

# trace EVENTS: empties the trace, and records a system's events, or SYSTEM/EVENT, until clean-up.
trace()
{
	_mount_tracing
	put "$TRACING/trace" ''
	put_for_now "$TRACING/events/$1/enable" 1
}

# traced PATTERN [TIMES]: at least that many lines of the trace match, by default one.
traced() { (($(grep -cE "$1" "$TRACING/trace" || :) >= ${2:-1})); }
