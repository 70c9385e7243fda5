# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The commands that the test admin_commands runs on each driver, from /sys/class/net.
# Every "differs" is an entry of Documentation/migration.md.
#
# ib0 is on the subnet manager's HCA, ib1 and ib2 are the ports of "dual", and
# ib3 is on "peer", which has no SRQ.

# shellcheck disable=SC2034
SECTIONS=(loading identity ethtool_options mtu_limits mode_and_umcast sysfs_children
	netlink_children netlink_refusals parent_and_children addresses renaming namespaces
	packet_sockets captures hca_namespace reloading)

PREFIX=fe:80:00:00:00:00:00:00
OK='status 0: '
EINVAL='status 1: *Invalid argument'

# show FILE...
show()
{
	local file value

	for file; do
		read -r value <"$file" || return
		echo "$file=$value"
	done
}

put_without_newline() { printf %s "$2" >"$1"; }

# sets FILE VALUE [FILE...]: shows the outcome and then the files, changed or not.
sets()
{
	put "$1" "$2"
	show "$1" "${@:3}"
}

# details INTERFACE: ip's view, less the segmentation limits, the queue counts, min_mtu and the qdisc.
details()
{
	local link

	link=$(ip -d -j link show "$1") || return
	while [[ $link =~ \"(num_.x_queues|min_mtu|qdisc|[gt][sr]o_[a-z4_]*)\":[^,}]+,? ]]; do
		link=${link/"${BASH_REMATCH[0]}"/}
	done
	echo "${link//,/$'\n'}"
}

# lines PATTERN COMMAND...: the lines of its output that match.
lines() { "${@:2}" 2>&1 | grep -E "$1"; }

batch() { printf '%s\n' "$@" | ip -batch -; }
is_up() { file_is "$1/carrier" 1 && file_is "$1/operstate" up; }
is_down() { file_is "$1/flags" 0x1002; }
gone() { [[ ! -e $1 ]]; }
unprivileged() { setpriv --bounding-set -net_admin sh -c "echo $2 | cat >$1"; }

# with_guid INTERFACE GUID: its address with other last eight bytes.
with_guid()
{
	local address

	read -r address <"$1/address"
	echo "${address:0:36}$2"
}

loading()
{
	# shellcheck disable=SC2154
	works driver_load "$driver" send_queue_size=200 recv_queue_size=20 max_nonsrq_conn_qp=64 \
		debug_level=0 mcast_debug_level=0
	works soon test -e ib3
	cd "/sys/module/$driver/parameters" || return
	works show {send,recv}_queue_size max_nonsrq_conn_qp {,mcast_}debug_level
	works stat -c '%n %a' {send,recv}_queue_size max_nonsrq_conn_qp {,mcast_}debug_level
	cd /sys/class/net || return
	differs "$OK*rtnl-link-ipoib*" "$OK!(*rtnl-link*)" modinfo -F alias "$driver"
}

identity()
{
	works show ib{1,2}/{type,addr_len,address,broadcast,flags,mtu,tx_queue_len,dev_port,dev_id} \
		ib1/{pkey,mode,umcast,addr_assign_type,operstate}
	works stat -c '%n %a' ib1/{pkey,mode,umcast,create_child,delete_child,dev_id}
	works test ib1/device -ef /sys/class/infiniband/dual/device
	works file_is ib1/iflink "$(<ib1/ifindex)"
	fails show ib1/name_assign_type
	fails show ib1/parent
	works batch "link set ib1 up" "link set ib3 up"
	works soon is_up ib1
	works soon is_up ib3
	works show ib1/{address,mtu,speed,duplex}
	works details ib1
	differs '*minmtu 0 *' '*minmtu 72 *' ip -d link show ib1
	works lines ^ID_ udevadm test-builtin net_id /sys/class/net/ib2
}

ethtool_options()
{
	works lines '^(firmware|bus)' ethtool -i ib1
	differs '*driver: ib_ipoib*' '*driver: ipoib_rs*' ethtool -i ib1
	works ethtool ib1
	works ethtool -C ib1 rx-usecs 10 rx-frames 16
	works lines '^rx-(usecs|frames):' ethtool -c ib1
	refused ethtool -C ib1 rx-usecs 65536
	works ethtool -C ib1 rx-usecs 0 rx-frames 0
	differs '*multicast: +([0-9])' '*multicast: *:*' ethtool -S ib1
	works lines '^(highdma|vlan-challenged|rx-checksumming|generic-rec)' ethtool -k ib1
	differs '*tx-checksumming: off*tcp-segmentation-offload: off*tx-udp-segmentation: off*' \
		'*tx-checksumming: on*tcp-segmentation-offload: on*tx-udp-segmentation: on*' ethtool -k ib1
	differs '*not supported' "$OK*RX:*" ethtool -g ib1
	differs '*not supported' "$OK*Combined:*" ethtool -l ib1
	differs "$OK!(*software-transmit*)" "$OK*software-transmit*" ethtool -T ib1
}

# ib2 stays down, and ib3 has no SRQ.
mtu_limits()
{
	local link mode mtu

	for link in ib2 ib3; do
		for mode in connected datagram; do
			works sets $link/mode $mode $link/mtu
			for mtu in 0 67; do
				if [[ $mode == connected ]]; then
					differs "$OK" "$EINVAL" put $link/mtu $mtu
				else
					fails put $link/mtu $mtu
				fi
			done
			for mtu in 68 71 72 65520 65521 4093 2044 4092; do
				works sets $link/mtu $mtu
			done
		done
	done
	works soon is_up ib3
}

mode_and_umcast()
{
	local value

	for value in connected junk "" "datagram x" datagram; do
		works sets ib1/mode "$value" ib1/mtu
	done
	differs "$EINVAL" "$OK" put_without_newline ib1/mode datagram
	differs "$EINVAL" "$OK" put ib1/mode DATAGRAM
	for value in 1 0 2 0x1 0; do
		works sets ib1/umcast $value
	done
	differs "$OK" "$EINVAL" put ib1/umcast junk
	works ip link set ib1 type ipoib mode connected umcast 1
	works show ib1/{mode,umcast,mtu}
	works ip link set ib1 type ipoib mode datagram umcast 0 pkey 0x8001
	works show ib1/{mode,umcast,mtu,pkey}
	works soon is_up ib1
}

sysfs_children()
{
	local value

	for value in 0x800a 0x000b 12 015; do
		works put ib1/create_child $value
	done
	works show ib1.{800a,000b,000c,000d}/{pkey,parent,broadcast,address,mode,umcast,dev_port,dev_id}
	works file_is ib1.800a/iflink "$(<ib1/ifindex)"
	works gone ib1.800a/device
	works gone ib1.800a/create_child
	works details ib1.000b
	works ip link set ib1.000b type ipoib mode connected
	works show ib1.000b/{mode,mtu}
	for value in 0 0x8000 0x10000 -1 junk "" 0x800a 0xffff; do
		fails put ib1/create_child "$value"
	done
	for value in 0x10000 -1 junk 0 0x8077 0xffff; do
		fails put ib1/delete_child "$value"
	done
	fails unprivileged ib1/create_child 0x8020
	fails unprivileged ib1/delete_child 0x800a

	differs "$OK" '*not unique*' put ib1/create_child 0x000a
	differs "$OK" "$EINVAL" put ib1/create_child 0x8021junk
	differs "$OK" "$EINVAL" put ib1/delete_child 0x8021junk
	differs '*No such device' "$OK" put ib1/delete_child 0x000b
	differs "$OK" '*No such device' put ib1/delete_child 0x800b
	works put ib1/delete_child 0x800a
	differs "$OK" '*No such device' put ib1/delete_child 0x800a
	works put ib1/delete_child 0x800c
	works ip link del ib1.000d
	for value in 800a 000a 000b 000c 000d 8021; do
		works soon gone ib1.$value
	done
}

netlink_children()
{
	works batch "link add link ib1 name c0 type ipoib" \
		"link add link ib1 name c1 type ipoib pkey 0x000a mode connected umcast 1" \
		"link add link ib1 name c2 type ipoib pkey 0x800a" \
		"link add link ib1 name c3 mtu 1500 type ipoib pkey 0x800a"
	works details c0
	works details c1
	works show c{2,3}/{broadcast,address,dev_port,dev_id} c2/mtu
	differs "${OK}c3/mtu=4092" "${OK}c3/mtu=1500" show c3/mtu
	differs '*No such file*' "${OK}c1/pkey=0x800a?c1/mode=connected?c1/umcast=1?c1/parent=ib1" \
		show c1/{pkey,mode,umcast,parent}
	works ip link set c1 type ipoib mode datagram
	works show c1/mtu
	fails put ib1/delete_child 0x800a
	works batch "link del c1" "link del c2" "link del c3" "link del ib1"
	works echo c? ib?
}

netlink_refusals()
{
	works ip link add ether type dummy
	explained ip link add name bad type ipoib
	explained ip link add link ether name bad type ipoib
	explained ip link add link c0 name bad type ipoib
	explained ip link add link ib1 name bad type ipoib pkey 0
	explained ip link add link ib1 name bad type ipoib pkey 0x8000
	refused ip link add link ib1 name ether type ipoib
	refused ip link set ib1 vf 0 state enable
	refused ip link set ib1 vf 0 port_guid 00:02:c9:03:00:00:77:77
	works ip link del ether
	works gone bad
}

parent_and_children()
{
	works batch "link add link ib2 name c1 type ipoib pkey 0x8001" "link set ib2 up"
	works soon is_up c1
	works ip link set ib2 down
	works soon is_down c1
	works ip link set c1 up
	works soon is_up c1
	works ip link del c1
}

addresses()
{
	local guid=00:02:c9:03:00:00:77:77

	refused ip link set ib1 address "$(with_guid ib1 $guid)"
	refused ip link set ib2 address "$(with_guid ib2 00:00:00:00:00:00:00:00)"
	refused ip link set ib2 address "80:12:34:56:$PREFIX:$guid"
	works batch "link add link ib2 name c1 type ipoib" \
		"link set ib2 address $(with_guid ib2 $guid)"
	works show {ib2,c1}/{address,addr_assign_type}
	works batch "link set ib2 address $(with_guid ib2 00:02:c9:03:00:00:01:02)" "link del c1" \
		"link add link ib2 name c1 address 80:00:00:00:$PREFIX:$guid type ipoib"
	works show c1/address
	works ip link set ib2 up
	works soon is_up ib2
	works soon file_is c1/flags 0x1003
	[[ $driver == ib_ipoib ]] || soon is_up c1 || :
	differs '*carrier=0*:77:77' '*carrier=1*:01:02' show c1/{carrier,address}
	works batch "link del c1" "link set ib2 down"
}

renaming()
{
	works ip link set ib2 name fifteen-letters
	works put fifteen-letters/create_child 0x8001
	works show fifteen-le.8001/parent
	works batch "link del fifteen-le.8001" "link set fifteen-letters name ib2" "link set ib1 name other"
	works lines '^GID: ff12:401b:.*ffff:ffff$|^  (complete|send_only)' \
		grep -m1 -A4 ffff:ffff /sys/kernel/debug/ipoib/other_mcg
	works test -e /sys/kernel/debug/ipoib/other_path
	works ip link set other name ib1
}

namespaces()
{
	works batch "netns add pod" "link set c0 netns pod" "link set ib2 netns pod" \
		"link add link ib1 name c1 netns pod type ipoib"
	works ip netns exec pod sh -c 'cd /sys/class/net; echo 0x8001 >ib2/create_child; echo *'
	works ip netns del pod
	works soon test -e c0 -a -e c1 -a -e ib2
	works batch "link del c0" "link del c1" "link del ib2.8001"
}

packet_sockets()
{
	local broadcast packet=("$HELPERS/packet" ib1)

	read -r broadcast <ib1/broadcast
	works batch "netns add peer" "link set ib3 netns peer" "address add 192.0.2.1/24 dev ib1"
	works ip_on peer "address add 192.0.2.3/24 dev ib3" "link set ib3 up"
	works soon on peer arping -f -w 2 -I ib3 192.0.2.1

	works on peer "$HELPERS/packet" ib3 watch 1 \
		nsenter --net=/proc/$$/ns/net "${packet[@]}" send cooked "$broadcast" 45000064 100
	works on peer "$HELPERS/packet" ib3 watch 1 \
		nsenter --net=/proc/$$/ns/net "${packet[@]}" send raw "" "$broadcast:0800000045000064" 124
	works "${packet[@]}" send cooked ff:ff:ff:ff:ff:ff 45 100
	works "${packet[@]}" send cooked "$broadcast" 45 2044 2045
	works "${packet[@]}" send raw "" "$broadcast:88b5" {0..30}
	# An ARP request and its reply, then an echo request and its reply.
	works ip neigh flush dev ib1
	works "${packet[@]}" watch 4 ping -c 1 192.0.2.3
	works lines reply arping_without_times
}

arping_without_times() { arping -f -w 30 -I ib1 192.0.2.3 | cut -d '[' -f 1; }

# decoded INTERFACE: tcpdump's reading of an echo request and its reply.
decoded()
{
	local pinger

	ping -q -i 0.2 -e 1 192.0.2.3 >/dev/null &
	pinger=$!
	timeout 60 tcpdump -Z root -qtenc 4 -i "$1" icmp 2>/dev/null |
		sed -E 's/(seq|ifindex) [0-9]+//g' | sort -u
	kill $pinger
}

captures()
{
	works lines ib1 tcpdump -D
	works lines 'echo re' decoded ib1
	works lines 'echo re' decoded any
	works ip netns del peer
	works soon test -e ib3
}

# The mode can change only once every other namespace is gone.
hca_namespace()
{
	works soon rdma system set netns exclusive
	works ip netns add pod
	works rdma dev set peer netns pod
	works soon on pod ip link show ib0
	works gone ib3
	works ip netns del pod
	works soon rdma system set netns shared
	works soon test -e ib3
}

reloading()
{
	works driver_unload "$driver"
	works fabric_live_objects
	sm_stop
	works driver_load "$driver" recv_queue_size=2
	works soon test -e ib3
	works show ib1/address
	works driver_unload "$driver"
	sm_start "$PARTITIONS" 'red=0x0001, ipoib: ALL=full;'
}
