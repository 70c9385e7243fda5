#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ib_core calls back twice, late or never, on a port whose management datagrams do not complete.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"

setup()
{
	ours_only
	quick_stack
	hosts_up h1 h2 h3
	# Then h1 asks for a path only when a case makes it.
	on h1 sysctl -q net.ipv6.conf.ib0.disable_ipv6=1
}

# answered_early: h1 has the path to h2, while the send of its query has yet to complete. Until
# "mend" fails that send, the port sends no management datagram.
answered_early()
{
	link_flap h1
	introduce h1 h2 h3
	defer mend
	fault_fail_path_send h1 1
	pings_at 4 h1 h2 100
}

path_query_is_answered_and_then_fails()
{
	local failures

	answered_early
	failures=$(counter h1 path_failures)
	rises h1 error_completions mend
	# Its query completes after the failure has been handled.
	pings_at 4 h1 h3 100
	pings_at 4 h1 h2 100
	expect_eq "$(counter h1 path_failures)" "$failures" path_failures
}

query_fails_after_its_link_is_gone()
{
	# The child would otherwise use the path that its parent has.
	link_flap h1
	on h1 ip link add link ib0 name c0 up type ipoib
	wait_for file_is "$SYSFS/h1/class/net/c0/carrier" 1
	defer mend
	fault_fail_path_send h1 1
	IFNAME=c0 rises h1 sa_paths_sent "$TRAFFIC" frame h1 0x800 "$(link_get h2 address)"
	returns on h1 ip link del c0
	rises h1 error_completions mend
	link_flap h1
	pings_at 4 h1 h3 100
}

# No timer of ib_core runs for a request that has not been sent.
requests_that_never_leave_time_out()
{
	local name
	local -A before

	answered_early
	for name in path_failures join_failures conn_failed; do
		before[$name]=$(counter h1 "$name")
	done
	defer set_mode datagram h1
	set_mode connected h1
	for address in "${NET4}2" "${NET4}3" 239.0.0.5; do
		"$TRAFFIC" flood h1 "$address" 100 1
	done
	for name in "${!before[@]}"; do
		wait_for counter_reaches h1 "$name" $((before[$name] + 1))
	done
	mend
	wait_for pings h1 "${NET4}3"
	"$TRAFFIC" reach h1 h2 239.0.0.5 100
	wait_for connects h1 h2
}

has_no_link() { [[ ! -e $SYSFS/$1/class/net/ib0 ]]; }

# ib_core keeps the module until the port has sent what it was given, but nothing else waits.
unload_waits_alone_for_a_port_that_sends_nothing()
{
	local unload

	answered_early
	driver_unload "$DRIVER" &
	unload=$!
	wait_for has_no_link h1
	returns on h3 ip link set lo alias busy
	not has_exited "$unload"
	mend
	ended "$unload"
}

has_mad_layer() { grep -qx "$1" /sys/class/infiniband_mad/umad*/ibdev; }

# The unload starts with the HCA sm, and waits there for RTNL, which h2 holds.
hca_removal_waits_for_an_unload()
{
	local pids=() pid

	softib_only
	reload_driver
	wait_for has_carrier h2
	sm_stop
	defer fault_clear h2
	fault_hold_reset h2 1
	link_down h2 &
	pids+=($!)
	wait_for hca_count_reaches h2 held_resets 1
	driver_unload "$DRIVER" &
	pids+=($!)
	wait_for file_is "/sys/module/$DRIVER/initstate" going
	pause 1
	hca_set sm enable=0 &
	pids+=($!)
	pause 3
	has_mad_layer sm || fail "the MAD layer has gone from under the driver"
	fault_clear h2
	for pid in "${pids[@]}"; do
		ended "$pid"
	done
	not has_mad_layer sm
}

add_cases path_query_is_answered_and_then_fails query_fails_after_its_link_is_gone \
	requests_that_never_leave_time_out unload_waits_alone_for_a_port_that_sends_nothing \
	hca_removal_waits_for_an_unload
run_cases "$@"
