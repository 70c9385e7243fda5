#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The daemons that sites configure IPoIB with. They run in the initial namespace,
# where udev names the interface of the HCA "client". dnsmasq serves it from h1.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"
# shellcheck source=selftests/lib/services.sh
. "$LIB/services.sh"

PARTITIONS+=' red=0x0001, ipoib: ALL=full;'
PATIENCE=$((PATIENCE * 2))
GUID=00:02:c9:03:00:00:09:01
CLIENT=/sys/class/net/ibclient

# The client identifier that most provisioning systems build from a port GUID.
ID_PREFIX=ff:00:00:00:00:00:02:00:00:02:c9:00

setup()
{
	local host

	no_services_running
	# A child has its parent's GUID, and a dot in its name.
	configure /run/udev/rules.d/70-ipoib-selftest.rules \
		"ACTION==\"add\", SUBSYSTEM==\"net\", KERNEL==\"ib[0-9]*\", ATTR{type}==\"32\", \
KERNEL!=\"*.*\", ATTR{address}==\"?*$GUID\", NAME=\"ibclient\""
	hosts_up h1 h2 h3
	for host in h1 h2 h3; do
		net_up "$host" red 1 "link add name red link ib0 type ipoib pkey 0x8001"
	done

	start_udev_and_dbus
	spawn_on h1 dnsmasq --keep-in-foreground --conf-file=/dev/null --pid-file --port=0 --user=root \
		--no-ping --leasefile-ro --log-facility="$WORK/dnsmasq.log" --dhcp-authoritative \
		--dhcp-range="${NET4}100,${NET4}199,2m" --dhcp-range=10.1.0.100,10.1.0.199,2m \
		--dhcp-option=option:T1,10 --dhcp-option=option:router \
		--dhcp-host="id:$ID_PREFIX:$GUID,${NET4}99"
}

# client_add: plugs the HCA in, until clean-up.
client_add()
{
	host_plug client node_guid=0x0002c90300000900
	defer hca_del client
	wait_for test -e "$CLIENT"
	udevadm settle
}

acknowledgements() { grep -c 'DHCPACK(ib0)' "$WORK/dnsmasq.log"; }
acknowledged() { (($(acknowledgements) >= $1)); }

udev_names_by_guid()
{
	client_add
	expect_in "$(<"$CLIENT/address")" "$GUID"
	expect_in "$(udevadm info "$CLIENT")" "ID_NET_DRIVER=$DRIVER"
}

networkd_makes_a_child_and_holds_leases()
{
	local unit=/run/systemd/network/10-ipoib-selftest

	configure "$unit.network" '[Match]' Name=ibclient Type=infiniband \
		'[Network]' DHCP=ipv4 IPoIB=ibred
	configure "$unit.netdev" '[NetDev]' Name=ibred Kind=ipoib \
		'[IPoIB]' PartitionKey=0x8001 Mode=connected IgnoreUserspaceMulticastGroups=yes
	configure "$unit-red.network" '[Match]' Name=ibred '[Network]' DHCP=ipv4
	client_add
	spawn /usr/lib/systemd/systemd-networkd
	leased ibclient "${NET4}1" "${NET4}1"
	leased ibred 10.1.0.1 10.1.0.1
	expect_in "$(ip -d link show ibred)" "pkey 0x8001 mode connected umcast 0001"

	wait_for acknowledged $(($(acknowledgements) + 1))

	cable_pull client
	wait_for not has_address ibclient "$NET4"
	cable_plug client
	leased ibclient "${NET4}1" "${NET4}1"
}

network_manager_activates_a_parent_and_a_partition()
{
	local add=(nmcli connection add save no type infiniband autoconnect no ipv6.method disabled)

	client_add
	start_network_manager ibclient
	wait_for nmcli device show ibclient
	"${add[@]}" con-name parent ifname ibclient transport-mode connected mtu 65520
	"${add[@]}" con-name red ifname ibclient.8001 parent ibclient p-key 0x8001
	wait_for nm_state_is ibclient 30

	nmcli connection up parent
	leased ibclient "${NET4}1" "${NET4}1"
	file_is "$CLIENT/mode" connected
	file_is "$CLIENT/mtu" 65520
	nmcli connection up red
	leased ibclient.8001 10.1.0.1 10.1.0.1
	nmcli connection delete red parent
	wait_for not test -e "$CLIENT.8001"
}

# nm_state_is INTERFACE NUMBER: 30 is ready to connect.
nm_state_is() { [[ $(nmcli -g GENERAL.STATE device show "$1") == "$2 "* ]]; }

# vrrp_router HOST PRIORITY
vrrp_router()
{
	cat >"$WORK/$1.conf" <<-EOF
		vrrp_instance v4 {
			interface red
			virtual_router_id 4
			priority $2
			virtual_ipaddress {
				10.1.0.50/24
			}
		}
		vrrp_instance v6 {
			interface red
			virtual_router_id 6
			priority $2
			virtual_ipaddress {
				fe80::50/64
				2001:db8:1::50/64
			}
		}
	EOF
	spawn_on "$1" keepalived --dont-fork --log-console --vrrp --use-file "$WORK/$1.conf" \
		--pid "$WORK/$1.pid" --vrrp_pid "$WORK/$1.vrrp.pid"
}

# answered_by HOST ADDRESS: h3 reaches the virtual address at that host.
answered_by()
{
	pings h3 "$2" && [[ $(on h3 ip neigh show "$2") == *"$(net_get "$1" red address)"* ]]
}

# master_is HOST
master_is()
{
	wait_for answered_by "$1" 10.1.0.50
	wait_for answered_by "$1" 2001:db8:1::50
}

keepalived_moves_virtual_addresses()
{
	# With an entry that never goes stale, h3 follows only what the new master announces.
	on h3 sysctl -qw net.ipv4.neigh.red.base_reachable_time_ms=3600000
	# keepalived 2.3 announces an IPv6 address to a group that nobody joins, with either driver.
	on h3 sysctl -qw net.ipv6.neigh.red.{base_reachable_time_ms=2000,delay_first_probe_time=1}
	vrrp_router h2 200
	master_is h2
	vrrp_router h1 100
	defer cable_plug h2
	cable_pull h2
	master_is h1
	cable_plug h2
	master_is h2
}

# lease_by_guid: networkd asks with $ID_PREFIX and the end of the link address.
lease_by_guid()
{
	local address

	wait_for test -e "$CLIENT"
	read -r address <"$CLIENT/address"
	configure /run/systemd/network/10-ipoib-selftest.network '[Match]' Name=ibclient \
		'[Network]' DHCP=ipv4 '[DHCPv4]' IAID=0 DUIDType=vendor \
		"DUIDRawData=${ID_PREFIX:21}:${address:36}"
	spawn /usr/lib/systemd/systemd-networkd
	leased ibclient "${NET4}99/" "${NET4}1"
}

pinned_lease_survives_a_reload()
{
	client_add
	scoped lease_by_guid
	driver_unload "$DRIVER"
	driver_load "$DRIVER"
	host_attach h1
	lease_by_guid
}

add_cases udev_names_by_guid networkd_makes_a_child_and_holds_leases \
	network_manager_activates_a_parent_and_a_partition keepalived_moves_virtual_addresses
# This one leaves h2 and h3 without interfaces.
add_cases pinned_lease_survives_a_reload
run_cases "$@"
