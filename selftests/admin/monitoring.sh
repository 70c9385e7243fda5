#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ipoibstat and the tracepoints show what the driver is doing.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"
# shellcheck source=selftests/lib/ipoibstat.sh
. "$LIB/ipoibstat.sh"

# The defaults are those of the guest.
KSRC=${KSRC:-/mnt/linux/src}
SPEC=${SPEC:-/srv/Documentation/netlink/specs/ipoib_rs.yaml}

setup() { hosts_up h1 h2; }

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

# Its further joins stay unanswered, so that its groups cost the SA nothing.
child_with_a_silent_sa()
{
	on h1 ip link add link ib0 name child up type ipoib
	defer on h1 ip link del child
	wait_for file_is "$SYSFS/h1/class/net/child/carrier" 1
	defer fault_clear h1
	fault_sa_join h1 drop
}

# Their records take several netlink messages.
shows_every_one_of_many_groups()
{
	ours_only
	child_with_a_silent_sa
	printf 'address add 2001:db8:1::77:%s/128 dev child\n' {1..400} | on h1 ip -batch -
	wait_for holds '[.groups[].gid | select(contains(":ff77:"))] | [., unique] | map(length) == [400, 400]' child
}

# add_peers QPN COUNT: h1 sends to that many queue pairs of h2's port, from that number on.
add_peers()
{
	local address

	address=$(link_get h2 address)
	address=00$1${address:11}
	on h1 "$HELPERS/spray" ib0 "${address//:/}" 1 "$2"
	wait_for holds "[.peers[].qpn | select(. >= $((0x$1)) and . < $((0x$1 + $2)))] | length == $2"
}

# dump_across COMMAND...: it runs between two parts of a dump, which is left in $WORK/dump.
dump_across()
{
	local dump

	spawn_on h1 "$HELPERS/genl" ipoib_rs 1 steps >"$WORK/dump"
	dump=$!
	defer try kill -CONT "$dump"
	wait_for is_stopped "$dump"
	"$@"
	kill -CONT "$dump"
	wait_for has_exited "$dump"
}

# listed PATTERN: prints how many records of the dump match, and how many of those differ.
listed() { grep -oE "$1" "$WORK/dump" | awk '{ n++; d += !seen[$0]++ } END { print n, d }'; }

dump_repeats_no_peer_while_others_come()
{
	ours_only
	defer link_flap h1
	add_peers 200000 300
	dump_across add_peers 100000 30
	expect_eq "$(listed " 7=209[0-9]{4} ")" "300 300" "peers, and distinct peers,"
}

delete_addresses()
{
	printf 'address del 2001:db8:1::66:%s/128 dev child\n' {1..30} | on h1 ip -batch -
	wait_for holds '[.groups[].gid | select(contains(":ff66:"))] == []' child
}

dump_misses_no_group_while_others_go()
{
	ours_only
	child_with_a_silent_sa
	printf 'address add 2001:db8:1::%s/128 dev child\n' 66:{1..30} 77:{1..300} | on h1 ip -batch -
	wait_for holds '[.groups[].gid | select(test(":ff(66|77):"))] | length == 330' child
	dump_across delete_addresses
	expect_eq "$(listed ":ff77:[0-9]+ ")" "300 300" "groups, and distinct groups,"
}

break_send_queue()
{
	fault_verb h1 post_send 1
	"$TRAFFIC" flood h1 "${NET4}255" 1000 1
}

# The worker keeps the control plane's mutex while it waits for the HCA to reset a queue pair.
dump_does_not_need_the_control_plane()
{
	ours_only
	defer wait_for has_carrier h1
	defer mend
	fault_hold_reset h1 1
	rises h1 held_resets break_send_queue
	returns on h1 "$HELPERS/genl" ipoib_rs 1 dump
}

# ynl OPERATION FILTER: jq finds it true of the dump, as the kernel's tool reads it by our spec.
ynl()
{
	on h1 python3 "$KSRC/tools/net/ynl/pyynl/cli.py" --spec "$SPEC" --output-json --no-schema \
		--dump "$1" | jq -e "$2"
}

ynl_reads_the_dumps_by_the_spec()
{
	ours_only
	[[ -d $KSRC/tools/net/ynl && -f $SPEC ]] || skip "needs the kernel source in KSRC, and SPEC"
	reaches h1 h2
	ynl link-get "map([.interface, .hca, .mtu, .lid]) == [[\"ib0\", \"h1\", 2044, $(port_lid h1)]]"
	ynl peer-get "map([.interface, .guid, .transport]) == [[\"ib0\", \"$(port_guid h2)\", \"UD\"]]"
	ynl group-get '.[0] | .gid == "ff12:401b:ffff::ffff:ffff" and .membership == "full"'
	ynl drops-get ".[] | select(.name == \"rx_runt\") | .count == $(counter h1 rx_runt)"
}

# Attribute 36 is the ifindex.
every_record_has_the_ifindex()
{
	local command

	ours_only
	reaches h1 h2
	for command in 1 2 3 4 5; do
		on h1 "$HELPERS/genl" ipoib_rs "$command" dump >"$WORK/dump"
		expect_eq "$(sed -E 's/.* 36=([0-9]+).*/\1/' "$WORK/dump" | sort -u)" \
			"$(link_get h1 ifindex)" "the ifindex in dump $command"
	done
}

# flap_is_heard: the listener has had each kind of notification. Until it has subscribed, it misses them.
flap_is_heard()
{
	link_flap h1
	reaches h1 h2
	jq -es 'map(.name) | unique == ["group-ntf", "link-ntf", "peer-ntf"]' "$WORK/heard"
}

every_notification_has_the_ifindex()
{
	ours_only
	[[ -d $KSRC/tools/net/ynl && -f $SPEC ]] || skip "needs the kernel source in KSRC, and SPEC"
	spawn_on h1 python3 -u "$KSRC/tools/net/ynl/pyynl/cli.py" --spec "$SPEC" --output-json \
		--no-schema --subscribe monitor >"$WORK/heard"
	wait_for flap_is_heard
	wait_for jq -es "map(.msg.ifindex) | unique == [$(link_get h1 ifindex)]" "$WORK/heard"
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

tracepoints_fire()
{
	ours_only
	trace ipoib_rs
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
	exits 4 "the module ipoib_rs is not loaded, and neither is ib_ipoib" ipoibstat
}

add_cases shows_the_link shows_peers_and_their_transport shows_drops_by_cause \
	shows_every_one_of_many_groups dump_repeats_no_peer_while_others_come \
	dump_misses_no_group_while_others_go dump_does_not_need_the_control_plane \
	ynl_reads_the_dumps_by_the_spec every_record_has_the_ifindex \
	every_notification_has_the_ifindex chooses_by_guid_and_looks_up needs_no_privilege \
	exit_status_says_what_is_wrong tracepoints_fire says_when_the_driver_is_not_loaded
run_cases "$@"
