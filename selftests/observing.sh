#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ipoibstat and the tracepoints show what the driver is doing.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

TRACING=/sys/kernel/tracing

setup() { hosts_up h1 h2; }

ipoibstat() { on h1 "$HELPERS/ipoibstat" "$@"; }

# holds FILTER [LINK]: jq finds it true of the link's JSON.
holds() { ipoibstat --json "${2:-ib0}" | jq -e ".[0] | $1"; }

# exits STATUS MESSAGE COMMAND...
exits()
{
	local output

	output=$("${@:3}" 2>&1 && echo "exit status 0" || echo "exit status $?")
	expect_in "$output" "exit status $1"
	expect_in "$output" "$2"
}

shows_the_link()
{
	ours_only
	on h1 ip link add link ib0 name child type ipoib pkey 5
	defer on h1 ip link del child
	report=$(ipoibstat ib0)
	expect_in "$report" "ib0: up"
	expect_in "$report" "h1 port 1, GUID $(port_guid h1), LID $(port_lid h1), rate 4X EDR, 100 Gb/s"
	expect_in "$report" "datagram mode, MTU 2044, P_Key 0xffff"
	expect_in "$report" "child  0x8005"
	holds '.groups[0] | .gid == "ff12:401b:ffff::ffff:ffff" and .state == "joined"'
}

shows_peers_and_their_transport()
{
	local peer

	peer=".peers[] | select(.guid == \"$(port_guid h2)\")"

	ours_only
	reaches h1 h2
	holds "$peer | .lid == $(port_lid h2) and .mbps == 100000 and .transport == \"UD\""
	holds "$peer | .addresses | index(\"${NET4}2\") and index(\"${NET6}2\")"
	defer set_mode datagram h1
	set_mode connected h1
	pings h1 "${NET4}2"
	wait_for holds "$peer | .transport == \"RC\" and .connection == \"open\""
}

shows_drops_by_cause()
{
	ours_only
	counted h1 rx_runt inject_ud h1 "$(link_qpn h1)" 08
	expect_in "$(ipoibstat)" "rx_runt $(counter h1 rx_runt)"
}

# Their records take several netlink messages.
shows_every_one_of_many_groups()
{
	ours_only
	on h1 ip link add link ib0 name child up type ipoib
	defer on h1 ip link del child
	wait_for file_is "$SYSFS/h1/class/net/child/carrier" 1
	defer fault_clear h1
	fault_sa_join h1 drop
	printf 'address add 2001:db8:1::77:%s/128 dev child\n' {1..400} | on h1 ip -batch -
	wait_for holds '[.groups[].gid | select(contains(":ff77:"))] | [., unique] | map(length) == [400, 400]' child
}

chooses_by_guid_and_looks_up()
{
	local guid

	ours_only
	reaches h1 h2
	guid=$(port_guid h1)
	expect_in "$(ipoibstat "${guid^^}")" "ib0: up"
	expect_in "$(ipoibstat --lookup "${NET4}2")" "$(port_guid h2)"
	guid=$(link_get h2 address)
	expect_in "$(ipoibstat --lookup "${guid: -23}")" "${NET6}2"
}

needs_no_privilege()
{
	ours_only
	expect_in "$(on h1 setpriv --reuid 65534 --inh-caps=-all "$HELPERS/ipoibstat")" "ib0: up"
}

exit_status_says_what_is_wrong()
{
	ours_only
	exits 0 "Exit status" ipoibstat --help
	exits 2 "neither an IP address nor a port GUID" ipoibstat --lookup junk
	exits 3 'no interface of ipoib_rs matches "lo"' ipoibstat lo
	exits 3 "no such neighbour" ipoibstat --lookup "${NET4}77"
	exits 3 "in this network namespace" unshare --net "$HELPERS/ipoibstat"
}

traced() { grep -qE "$1" "$TRACING"/trace; }

tracepoints_fire()
{
	ours_only
	[[ -d $TRACING/events ]] || mount -t tracefs tracefs "$TRACING"
	put_for_now "$TRACING/events/ipoib_rs/enable" 1
	link_flap h1
	defer set_mode datagram h1
	set_mode connected h1
	reaches h1 h2
	inject_ud h1 "$(link_qpn h1)" 08
	wait_for traced 'ipoib_state: dev=ib0 link: Ready'
	wait_for traced 'ipoib_sa: dev=ib0 step=join_answer gid=ff12:401b:ffff::ffff:ffff status=0'
	wait_for traced 'ipoib_sa: dev=ib0 step=path_answer gid=fe80::.* status=0'
	wait_for traced 'ipoib_cm: dev=ib0 step=established gid=fe80::.* status=0'
	wait_for traced 'ipoib_drop: dev=ib0 cause=rx_runt packets=1'
}

says_when_the_driver_is_not_loaded()
{
	ours_only
	driver_unload ipoib_rs
	exits 4 "the module ipoib_rs is not loaded" ipoibstat
}

add_cases shows_the_link shows_peers_and_their_transport shows_drops_by_cause \
	shows_every_one_of_many_groups chooses_by_guid_and_looks_up needs_no_privilege \
	exit_status_says_what_is_wrong tracepoints_fire says_when_the_driver_is_not_loaded
run_cases "$@"
