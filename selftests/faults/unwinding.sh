#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each verb and each allocation fails in turn during load, open, child creation and connect.
# That gives an error or is made good, nothing is left, and the next try works. A quick run
# takes the 1st, 4th and 16th, and slow_unwinding.sh takes them all.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"

EVERY=${EVERY:-0}

setup()
{
	ours_only
	quick_stack
	hosts_up h1 h2
	MODULE=$(modinfo -n "$DRIVER")
}

# sweep verb|allocation STEP: runs STEP with N = 1, ... until it needs fewer than N.
sweep()
{
	local KIND=$1 N STRUCK=1 failures=0

	defer mend
	for ((N = 1; STRUCK && (EVERY || N <= 16); N = EVERY ? N + 1 : N * 4)); do
		echo "$KIND $N"
		"$2"
		failures=$((failures + STRUCK))
	done
	expect "$failures > 0" "injected failures"
	((!EVERY)) || say "$2: $failures ${KIND}s failed in turn"
}

allow_allocation_faults()
{
	local pages=/sys/kernel/debug/fail_page_alloc

	allow_slab_faults
	put_for_now "$FAILSLAB/ignore-gfp-wait" N
	put_for_now "$pages/verbose" 0
	put_for_now "$pages/ignore-gfp-wait" N
	put_for_now "$pages/min-order" 0
}

# failing_verb COMMAND...: the Nth verb on h1 fails. Sets STRUCK, and STATUS to the command's.
failing_verb()
{
	local before

	fabric_counter h1 failed_verbs before
	fault_verb h1 any "$N"
	STATUS=0
	"$@" || STATUS=$?
	fault_verb h1 none
	STRUCK=$(($(fabric_counter h1 failed_verbs) > before))
}

# failing_call N ARGUMENT...: the same for the Nth allocation, with the arguments of fail_nth.
failing_call()
{
	STATUS=0
	LEFT=$("$HELPERS/fail_nth" "$@") || STATUS=$?
	expect "$STATUS <= 1" "the status of fail_nth"
	STRUCK=$((LEFT == 0))
}

# failing_write FILE VALUE: to h1's sysfs.
failing_write()
{
	if [[ $KIND == verb ]]; then
		failing_verb link_put h1 "$@"
	else
		failing_call "$N" write "$SYSFS/h1/class/net/ib0/$1" "$2"
	fi
	expect "$STRUCK || !$STATUS" "success when nothing failed"
}

# failing_in_workers COMMAND...: each of the kernel's workers fails its own Nth allocation.
#
# Those of high priority are spared. They allocate nothing for us, and if ib_umad loses an answer
# in one of them, OpenSM waits for it for ever.
failing_in_workers()
{
	local task stat workers=()

	# Single pages are left to floods.sh.
	put /sys/kernel/debug/fail_page_alloc/min-order 1
	for task in /proc/[0-9]*; do
		read -ra stat 2>/dev/null <"$task/stat" &&
			[[ ${stat[1]} == \(kworker/[u0-9]* && ${stat[18]} == 0 ]] &&
			put "$task/fail-nth" "$N" 2>/dev/null && workers+=("$task/fail-nth")
	done
	"$@"
	STRUCK=0
	for task in "${workers[@]}"; do
		! file_is "$task" 0 || STRUCK=1
		put "$task" 0 2>/dev/null || :
	done
}

# failing COMMAND...: for work that the driver does on its own, and must try again.
failing() { if [[ $KIND == verb ]]; then failing_verb "$@"; else failing_in_workers "$@"; fi; }

# objects_are COUNT
objects_are() { hca_count_is h1 live_objects "$1"; }

# closed: h1 is down, and OBJECTS is what it holds then.
closed()
{
	link_down h1
	wait_for hca_count_is h1 live_rc_qp 0
	fabric_counter h1 live_objects OBJECTS
}

# works_afterwards FUNCTION verb|allocation [STEP]
works_afterwards()
{
	if [[ $2 == verb ]]; then softib_only; else allow_allocation_faults; fi
	defer link_up h1
	closed
	"$@"
	# The stack deletes an IPv6 address whose route it cannot allocate at "up".
	on h1 ip address replace "${NET6}1/64" dev ib0
	link_up h1
	healthy h1 h2
}

try_open()
{
	failing_write flags 0x1003
	if ((STATUS)); then
		link_is h1 flags 0x1002
		objects_are "$OBJECTS"
		link_up h1
	fi
	close_again
}

close_again()
{
	wait_for has_carrier h1
	link_down h1
	wait_for objects_are "$OBJECTS"
}

# The failure may be that of the open itself.
open_and_ping()
{
	link_up h1 || link_up h1
	wait_for pings h1 "${NET4}2"
}

try_joins_and_paths()
{
	failing open_and_ping
	close_again
}

try_sysfs_child()
{
	failing_write create_child 0x8001
	if ((STATUS)); then
		objects_are "$OBJECTS"
		link_put h1 create_child 0x8001
	fi
	link_put h1 delete_child 0x8001
	wait_for objects_are "$OBJECTS"
}

try_netlink_child()
{
	local add=(on h1 ip link add link ib0 name c0 up type ipoib)

	failing_verb "${add[@]}"
	((STATUS == 0)) || "${add[@]}"
	wait_for file_is "$SYSFS/h1/class/net/c0/carrier" 1
	on h1 ip link del c0
	wait_for objects_are "$OBJECTS"
}

# The port's event would find a child that was left half linked to its parent.
children()
{
	sweep "$@"
	cable_pull h1
	cable_plug h1
}

# By default a shared receive queue has a thousand large pages, and each would take a turn.
with_few_buffers()
{
	((!EVERY)) || reload_driver recv_queue_size=16
	"$@"
}

# The first connections of an interface also make its SRQ and CQ.
try_connect()
{
	link_flap h2
	open_and_ping
	failing connect
	set_mode datagram h1 h2
	close_again
}

connect()
{
	set_mode connected h1 h2
	wait_for connected_both_ways h1 h2
}

# The same for a bulk connection, which a stream opens.
try_bulk()
{
	link_flap h2
	open_and_ping
	failing open_bulk
	close_again
}

open_bulk()
{
	local refused

	refused=$(counter h1 bulk_refused)
	stream h1 h2 "${NET4}2"
	wait_for is_in_bulk $(($(counter h1 tx_bulk) + 20))
	stop $!
}

# is_in_bulk SEGMENTS: a peer that lacked memory has refused, and would be left alone for minutes.
is_in_bulk()
{
	if counter_reaches h1 bulk_refused $((refused + 1)); then
		refused=$((refused + 1))
		forget_bulk h1
	fi
	counter_reaches h1 tx_bulk "$1"
}

try_load()
{
	if [[ $KIND == verb ]]; then
		failing_verb insmod "$MODULE" ports=h1:1
	else
		failing_call $((LOADER + N)) load "$MODULE" ports=h1:1
	fi
	# A client of ib_core cannot fail the load for the sake of one port.
	if ((STATUS == 0)) && ! port_has_link h1; then
		expect "$STRUCK" "a failure as the reason for no interface"
		objects_are 0
	fi
	driver_unload "$DRIVER"
	objects_are 0
	not port_has_link h1
}

loads()
{
	driver_unload "$DRIVER"
	if [[ $1 == allocation ]]; then
		# The module loader's own are passed over. A bad parameter ends the load before ours.
		failing_call 1000000 load "$MODULE" ports=bad
		LOADER=$((1000000 - LEFT - 10))
	fi
	sweep "$1" try_load
	reload_driver
}

for kind in verb allocation; do
	add_case "${kind}s_of_open" works_afterwards sweep $kind try_open
	add_case "${kind}s_of_joins_and_paths" works_afterwards sweep $kind try_joins_and_paths
	add_case "${kind}s_of_a_sysfs_child" works_afterwards children $kind try_sysfs_child
	# A connection that fails is destroyed. mlx5 needs memory even for that, and leaks without it.
	on_softib add_case "${kind}s_of_connect" with_few_buffers works_afterwards sweep $kind try_connect
	((!BULK)) || on_softib add_case "${kind}s_of_bulk" with_few_buffers works_afterwards sweep $kind try_bulk
	add_case "${kind}s_of_load" works_afterwards loads $kind
done
add_case verbs_of_a_netlink_child works_afterwards children verb try_netlink_child
run_cases "$@"
