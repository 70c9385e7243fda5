# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Interfaces other than a host's ib0: children, second ports and bonds. On
# network number K, host hN has the addresses 10.K.0.N/24 and 2001:db8:K::N/64.
# A test sources this file in place of lib.sh.

# shellcheck source=selftests/lib/lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# ip_on HOST COMMAND...: each argument is one command of ip.
ip_on()
{
	local IFS=$'\n'

	on "$1" ip -batch - <<<"${*:2}"
}

# net_get HOST INTERFACE FILE
net_get() { echo "$(<"$SYSFS/$1/class/net/$2/$3")"; }

# net_is HOST INTERFACE FILE VALUE
net_is() { file_is "$SYSFS/$1/class/net/$2/$3" "$4"; }

# running INTERFACE HOST...: it has carrier on each host, and the stack has noticed.
running()
{
	local host

	for host in "${@:2}"; do
		net_is "$host" "$1" carrier 1 && net_is "$host" "$1" operstate up || return
	done
}

# net_up HOST INTERFACE NETWORK [COMMAND...]: runs the ip commands, then addresses and raises it.
net_up()
{
	ip_on "$1" "${@:4}" "address add 10.$3.0.${1#h}/24 broadcast + dev $2" \
		"address add 2001:db8:$3::${1#h}/64 dev $2" "link set $2 up"
}

# net_add HOST INTERFACE NETWORK ARGUMENTS [COMMAND...]: "ip link add" and net_up, until clean-up.
net_add()
{
	net_up "$1" "$2" "$3" "link add name $2 $4" "${@:5}"
	defer on "$1" ip link del "$2"
}

# child_add NAME PKEY NETWORK HOST...: a child of ib0 on each host.
child_add()
{
	local host

	for host in "${@:4}"; do
		net_add "$host" "$1" "$3" "link ib0 type ipoib pkey $2"
	done
}

# set_pkey HCA INDEX PKEY: behind OpenSM's back.
set_pkey()
{
	local umad

	for umad in "/sys/class/infiniband/$1"/device/infiniband_mad/umad*; do
		"$HELPERS/set_pkey" "/dev/infiniband/${umad##*/}" "$2" "$3"
	done
}

# second_port_attach HOST: port 2 of the host's HCA becomes its ib1, and stays down.
second_port_attach()
{
	wait_for port_has_link "$1:2"
	ip link set "${LINKS[0]}" netns "$1" name ib1
}

# bond_add HOST NETWORK PRIMARY BACKUP: bond0, in active-backup mode.
bond_add()
{
	net_add "$1" bond0 "$2" "type bond mode active-backup miimon 100" \
		"link set $3 down" "link set $4 down" "link set $3 master bond0" "link set $4 master bond0"
	put "$SYSFS/$1/class/net/bond0/bonding/primary" "$3"
	wait_for running "$4" "$1"
	wait_for net_is "$1" bond0 bonding/active_slave "$3"
}

# reaches_on NETWORK FROM TO: waits until IPv4 and IPv6 both get there and back.
reaches_on()
{
	wait_for pings "$2" "10.$1.0.${3#h}"
	wait_for pings "$2" "2001:db8:$1::${3#h}"
}

# streams FROM TO ADDRESS: a short TCP transfer with a matching checksum.
streams() { "$TRAFFIC" tcp "$1" "$2" "$3" $((1 << 19)); }
