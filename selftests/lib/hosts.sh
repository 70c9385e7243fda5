# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Hosts. Host hN is an HCA and a network namespace of that name. Its interface
# is ib0 there, with the addresses 192.0.2.N/24 and 2001:db8::N/64.

NET4=192.0.2.
NET6=2001:db8::

# Each namespace's sysfs is mounted here, which lets the shell read it without a fork.
SYSFS=/run/netns-sysfs

# on HOST COMMAND...: runs in the host's network namespace. /sys stays the caller's.
on() { "$HELPERS/in_netns" "$@"; }

# spawn_on HOST PROGRAM...
spawn_on() { spawn "$HELPERS/in_netns" "$@"; }

# namespace_add NAME: without the timers of IPv6 address set-up, and keeping addresses when down.
namespace_add()
{
	ip netns add "$1"
	defer _namespace_del "$1"
	# shellcheck disable=SC2016
	on "$1" sh -ec 'cd /proc/sys/net/ipv6/conf/default
		echo 0 >accept_dad; echo 0 >router_solicitations; echo 1 >keep_addr_on_down
		exec mount --mkdir -t sysfs sysfs "$0"' "$SYSFS/$1"
	put "$SYSFS/$1/class/net/lo/flags" 1
}

_namespace_del() { umount "$SYSFS/$1" && ip netns del "$1"; }

# host_add HOST [KEY=VALUE...]: the namespace and the HCA, with the settings of hca_add.
host_add()
{
	namespace_add "$1"
	host_plug "$@"
	defer _host_unplug "$1"
}

# host_plug HOST [KEY=VALUE...]: hca_add, with enhanced mode only if $DATA_PATH or a key asks for it.
host_plug()
{
	local enhanced=0

	[[ $DATA_PATH != enhanced ]] || enhanced=1
	hca_add "$1" enhanced=$enhanced "${@:2}"
}

# An interface that outlived its namespace would come back to the initial one.
_host_unplug()
{
	[[ -d $FABRIC_CONFIG/$1 ]] || return 0
	if ((BASH_SUBSHELL)); then hca_del "$1"; else driver_unload ipoib_rs ib_ipoib; fi
}

# host_attach HOST [DRIVER]: takes the interface that the driver made on the host's HCA, and raises it.
host_attach()
{
	wait_for port_has_link "$1" "${2:-$DRIVER}"
	ip link set "${LINKS[0]}" netns "$1" name ib0
	[[ $DATA_PATH != channels || ${2:-$DRIVER} != ipoib_rs ]] || set_channels "$1" "$(nproc)"
	[[ $BULK == 1 || ${2:-$DRIVER} != ipoib_rs ]] || set_bulk off "$1"
	on "$1" ip -batch - <<-EOF
		address add $NET4${1#h}/24 broadcast + dev ib0
		address add $NET6${1#h}/64 dev ib0
		link set ib0 up
	EOF
}

# hosts_up HOST[=DRIVER][,KEY=VALUE...]...
#
# A whole running subnet, as in "hosts_up h1 h2,srq=0 h3=ib_ipoib". The default
# driver is the one under test. On return every host has carrier.
hosts_up()
{
	local host spec drivers=() hosts=() fields i

	subnet_up
	for spec; do
		IFS=, read -ra fields <<<"$spec"
		host=${fields[0]%=*}
		hosts+=("$host")
		if [[ ${fields[0]} == *=* ]]; then drivers+=("${fields[0]#*=}"); else drivers+=("$DRIVER"); fi
		# In enhanced mode ib_ipoib has no connected mode, so a test must ask for it.
		[[ ${drivers[-1]} != ib_ipoib ]] || fields=("$host" enhanced=0 "${fields[@]:1}")
		host_add "$host" "${fields[@]:1}"
	done
	sm_start
	[[ ${drivers[*]} != *ib_ipoib* ]] || driver_load ib_ipoib
	[[ ${drivers[*]} != *ipoib_rs* ]] || driver_load ipoib_rs
	for i in "${!hosts[@]}"; do
		host_attach "${hosts[i]}" "${drivers[i]}"
	done
	wait_for has_carrier "${hosts[@]}"
}

# link_get HOST FILE: prints a file of the interface's sysfs directory.
link_get() { echo "$(<"$SYSFS/$1/class/net/ib0/$2")"; }

# link_is HOST FILE VALUE
link_is() { file_is "$SYSFS/$1/class/net/ib0/$2" "$3"; }

# link_put HOST FILE VALUE
link_put() { put "$SYSFS/$1/class/net/ib0/$2" "$3"; }

# link_flap HOST...: down and up, which forgets every peer, and waits for carrier.
link_flap()
{
	local host

	# All are down at once. One that had not yet forgotten would probe the others, and so remind them.
	for host in "${@:2}"; do
		on "$host" ip link set ib0 down || return
	done
	on "$1" ip -batch - <<<$'link set ib0 down\nlink set ib0 up' || return
	for host in "${@:2}"; do
		on "$host" ip link set ib0 up || return
	done
	wait_for has_carrier "$@"
}

# has_carrier HOST...: and the stack has noticed, so that it lets packets out.
has_carrier()
{
	local host

	for host; do
		link_is "$host" carrier 1 && link_is "$host" operstate up || return 1
	done
}

# set_mode datagram|connected HOST...
set_mode()
{
	local host

	for host in "${@:2}"; do
		link_is "$host" mode "$1" || link_put "$host" mode "$1" || return
	done
}

# set_channels HOST COUNT
set_channels() { on "$1" ethtool -L ib0 combined "$2"; }

# uses_queues HOST INTERFACE COUNT: in each direction. Only CONFIG_RPS shows those that receive.
uses_queues()
{
	local tx=("$SYSFS/$1/class/net/$2"/queues/tx-*) rx=("$SYSFS/$1/class/net/$2"/queues/rx-*)

	expect_eq ${#tx[@]} "$3" "the number of transmit queues"
	[[ ! -e ${rx[0]} ]] || expect_eq ${#rx[@]} "$3" "the number of receive queues"
}

# counter HOST NAME: prints a statistic of ethtool -S.
counter()
{
	[[ $(on "$1" ethtool -S ib0) =~ \ $2:\ ([0-9]+) ]] && echo "${BASH_REMATCH[1]}"
}

# counter_reaches HOST NAME VALUE
counter_reaches() { (($(counter "$1" "$2") >= $3)); }

# counted HOST NAME COMMAND...: the command makes the statistic rise.
counted()
{
	local before

	before=$(counter "$1" "$2")
	"${@:3}"
	wait_for counter_reaches "$1" "$2" $((before + 1))
}

# address_of 4|6 HOST
address_of() { if (($1 == 4)); then echo "$NET4${2#h}"; else echo "$NET6${2#h}"; fi; }

# pings HOST ADDRESS [OPTION...]: one echo request is answered.
pings() { on "$1" ping -nq -c 1 -W 2 "${@:3}" "$2"; }

# reaches FROM TO: waits until IPv4 and IPv6 both get there and back.
reaches()
{
	wait_for pings "$1" "$NET4${2#h}"
	wait_for pings "$1" "$NET6${2#h}"
}

# pings_at 4|6 FROM TO BYTES [OPTION...]: an IP packet of that size is answered at the first try.
pings_at()
{
	local net=NET$1

	pings "$2" "${!net}${3#h}" -W 20 -s $(($4 - ($1 == 4 ? 28 : 48))) "${@:5}"
}

# transfers 4|6 FROM TO MEGABYTES: TCP with a matching checksum; a 32nd as much on a debug kernel.
transfers()
{
	local net=NET$1 bytes=$(($4 << 20))

	[[ ! -e /sys/kernel/debug/kmemleak ]] || bytes=$((bytes / 32))
	"$TRAFFIC" tcp "$2" "$3" "${!net}${3#h}" $bytes
}

# flood_between HOST HOST: UDP both ways until clean-up; returns once both are receiving.
flood_between()
{
	local first second

	first=$(link_get "$1" statistics/rx_packets)
	second=$(link_get "$2" statistics/rx_packets)
	spawn "$TRAFFIC" flood "$1" "$NET4${2#h}" 1400 0
	spawn "$TRAFFIC" flood "$2" "$NET6${1#h}" 1400 0
	wait_for has_received "$1" $((first + 50))
	wait_for has_received "$2" $((second + 50))
}

# has_received HOST PACKETS
has_received() { (($(<"$SYSFS/$1/class/net/ib0/statistics/rx_packets") >= $2)); }

# know_peer HOST ADDRESS LINK-ADDRESS: a permanent neighbour entry, until clean-up.
know_peer()
{
	on "$1" ip neigh replace "$2" lladdr "$3" dev ib0
	defer on "$1" ip neigh flush to "$2" dev ib0 nud all
}

# introduce HOST OTHER...: until one goes down, the host and each other need no ARP between them.
introduce()
{
	local other

	for other in "${@:2}"; do
		on "$1" ip neigh replace "$NET4${other#h}" lladdr "$(link_get "$other" address)" dev ib0
		on "$other" ip neigh replace "$NET4${1#h}" lladdr "$(link_get "$1" address)" dev ib0
	done
}

# age_quickly HOST: until clean-up, the host forgets a peer that is idle for two seconds.
age_quickly()
{
	defer link_flap "$1"
	put_for_now /proc/sys/net/ipv4/neigh/default/gc_interval 1
	link_flap "$1"
}

# merges_received_segments FROM TO: in a TCP transfer, IP sees fewer packets than the driver.
merges_received_segments()
{
	local packets merged

	# shellcheck disable=SC2016
	local in_receives=(on "$2" awk '/^Ip: [0-9]/ { print $4 }' /proc/net/snmp)

	packets=$(link_get "$2" statistics/rx_packets)
	merged=$("${in_receives[@]}")
	transfers 4 "$1" "$2" 16
	packets=$(($(link_get "$2" statistics/rx_packets) - packets))
	merged=$(($("${in_receives[@]}") - merged))
	expect "$merged * 10 < $packets * 9" "GRO saves a tenth of the packets"
}

# link_qpn HOST: prints the UD QPN in the link address, as 0x123456.
link_qpn()
{
	local address

	read -r address <"$SYSFS/$1/class/net/ib0/address"
	address=${address//:/}
	echo "0x${address:2:6}"
}

# port_lid HCA: prints the LID of its first port.
port_lid() { echo $(($(<"/sys/class/infiniband/$(hca_device "$1")/ports/1/lid"))); }

# disconnect_all HOST...: afterwards none of them has a connection.
disconnect_all()
{
	local host

	for host; do
		hca_count_is "$host" live_rc_qp 0 || link_flap "$host"
	done
	for host; do
		wait_for hca_count_is "$host" live_rc_qp 0
	done
}

# connects FROM TO: a small packet, which teaches no path MTU, goes by RC.
connects()
{
	local before

	fabric_counter "$1" rc_sent before && pings "$1" "$NET4${2#h}" &&
		hca_count_reaches "$1" rc_sent $((before + 1))
}

# reconnects FROM TO: waits for a connection, which then carries the largest packet.
reconnects()
{
	wait_for connects "$1" "$2"
	pings_at 4 "$1" "$2" 65520 -M "do"
}
