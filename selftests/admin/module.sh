#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Loading, parameters, and which ports get an interface. No subnet manager runs.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

PARAMETERS=/sys/module/$DRIVER/parameters

setup()
{
	subnet_up
	hca_add dual ports=2 node_guid=0x0002c90300a1b2c0
}

load()
{
	driver_load "$DRIVER" "$@"
	defer driver_unload "$DRIVER"
}

# has_links PORT...: each has one interface, and the driver has no others.
has_links()
{
	local port type count=0

	for port; do
		port_links "$port" && ((${#LINKS[@]} == 1)) || return
	done
	for type in /sys/class/net/*/type; do
		! file_is "$type" 32 || count=$((count + 1))
	done
	((count == $#))
}

one_interface_per_port()
{
	load
	has_links sm dual:1 dual:2
	port_has_link dual:2 "$DRIVER"
	[[ ${LINKS[0]} == ib[0-9] ]]
	file_is "/sys/class/net/${LINKS[0]}/dev_port" 1
	driver_unload "$DRIVER"
	has_links
	expect_eq "$(fabric_live_objects)" 0 "live objects"
}

interfaces_follow_hot_plug()
{
	load
	hca_add late ports=2
	wait_for has_links sm dual:1 dual:2 late:1 late:2
	port_links late:2
	ip link set "${LINKS[0]}" up
	hca_del late
	has_links sm dual:1 dual:2
}

ethernet_link_layer_is_ignored()
{
	load
	hca_add roce link_layer=ethernet
	defer hca_del roce
	file_is /sys/class/infiniband/roce/ports/1/link_layer Ethernet
	has_links sm dual:1 dual:2
	hca_count_is roce live_objects 0
}

# queue_sizes SEND RECEIVE [PARAMETER...]
queue_sizes()
{
	load "${@:3}"
	expect_eq "$(<"$PARAMETERS/send_queue_size")" "$1" send_queue_size
	expect_eq "$(<"$PARAMETERS/recv_queue_size")" "$2" recv_queue_size
}

# ports_selects LIST PORT...
ports_selects()
{
	ours_only
	load ports="$1"
	has_links "${@:2}"
	expect_eq "$(<"$PARAMETERS/ports")" "$1" "the parameter"
	not logged "matches no port"
}

# ports_rejects LIST ITEM
ports_rejects()
{
	ours_only
	defer driver_unload "$DRIVER"
	expect_error "Invalid argument" driver_load "$DRIVER" ports="$1"
	logged "ports=: \"$2\" is neither a port GUID nor device:port"
	has_links
}

unmatched_ports_waits_for_the_hca()
{
	ours_only
	load ports=late:2
	logged "ports= matches no port yet"
	has_links
	hca_add late ports=2
	defer hca_del late
	wait_for has_links late:2
}

loads_beside_ib_ipoib()
{
	ours_only
	driver_load ib_ipoib
	defer driver_unload ib_ipoib
	load ports=dual:1
	port_has_link dual:1 ib_ipoib
	port_has_link dual:1 ipoib_rs
	not port_has_link dual:2 ipoib_rs
}

# ib_ipoib would crash on a request for a child of one of our links.
refuses_to_load_beside_ib_ipoib_unasked()
{
	ours_only
	driver_load ib_ipoib
	defer driver_unload ipoib_rs ib_ipoib
	expect_error "Device or resource busy" modprobe ipoib_rs
	logged "ib_ipoib is loaded: unload it first"
	has_links sm dual:1 dual:2
}

sysfs_child_is_in_the_namespace_of_its_hca()
{
	local links

	ours_only
	load
	rdma system set netns exclusive || skip "needs a system with one network namespace"
	# This is refused until the namespace has gone, which takes a moment.
	defer wait_for rdma system set netns shared
	namespace_add pod
	hca_add owned
	defer hca_del owned
	rdma dev set owned netns pod
	links=$SYSFS/pod/class/net
	wait_for test -e "$links/ib0"
	put "$links/ib0/create_child" 0x8001
	file_is "$links/ib0.8001/parent" ib0
	not test -e /sys/class/net/ib0.8001
	put "$links/ib0/delete_child" 0x8001
	wait_for not test -e "$links/ib0.8001"
}

add_cases one_interface_per_port interfaces_follow_hot_plug ethernet_link_layer_is_ignored
add_case queue_sizes_default queue_sizes 128 256
add_case queue_sizes_round_up queue_sizes 512 128 send_queue_size=300 recv_queue_size=65
add_case queue_sizes_have_a_floor queue_sizes 128 2 send_queue_size=1 recv_queue_size=1
add_case send_queue_size_has_a_ceiling queue_sizes 8192 2 send_queue_size=100000 recv_queue_size=2
add_case ports_by_guid ports_selects 0x0002c90300a1b2c2 dual:2
add_case ports_by_guid_with_colons ports_selects 0002:C903:00A1:B2C1 dual:1
add_case ports_all ports_selects All sm dual:1 dual:2
add_case ports_as_a_list ports_selects sm:1,00:02:c9:03:00:a1:b2:c2 sm dual:2
add_case ports_rejects_a_bare_device ports_rejects dual dual
add_case ports_rejects_a_bad_guid ports_rejects sm:1,0x0002c90300a1b2cg 0x0002c90300a1b2cg
add_case ports_rejects_a_bad_port_number ports_rejects dual:x,sm:1 dual:x
add_cases unmatched_ports_waits_for_the_hca loads_beside_ib_ipoib refuses_to_load_beside_ib_ipoib_unasked
on_softib add_cases sysfs_child_is_in_the_namespace_of_its_hca
run_cases "$@"
