# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The kernel's tracepoints.

TRACING=/sys/kernel/tracing

# trace EVENTS: empties the trace, and records a system's events, or SYSTEM/EVENT, until clean-up.
trace()
{
	[[ -d $TRACING/events ]] || mount -t tracefs tracefs "$TRACING"
	put "$TRACING/trace" ''
	put_for_now "$TRACING/events/$1/enable" 1
}

# traced PATTERN [TIMES]: at least that many lines of the trace match, by default one.
traced() { (($(grep -cE "$1" "$TRACING/trace" || :) >= ${2:-1})); }
