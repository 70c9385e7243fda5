# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A router, and the making of packets to send through it.

FAR4=198.51.100.
FAR6=2001:db8:1::

# Until clean-up, h2 routes from h1 to the host "far", on a link that has no offloads.
route_through_h2()
{
	namespace_add far
	on h2 ip -batch - <<-EOF
		link add veth0 mtu 2044 up type veth peer name veth0 mtu 2044 netns far
		address add ${FAR4}1/24 dev veth0
		address add ${FAR6}1/64 dev veth0
	EOF
	defer on h2 ip link del veth0
	on h2 ethtool -K veth0 tx off rx off
	on h2 sysctl net.ipv4.conf.all.forwarding=1 net.ipv6.conf.all.forwarding=1
	on far ip -batch - <<-EOF
		link set veth0 up
		address add ${FAR4}2/24 dev veth0
		address add ${FAR6}2/64 dev veth0
		route add default via ${FAR4}1
		route add ::/0 via ${FAR6}1
	EOF
	on far ethtool -K veth0 rx off
	on h1 ip route replace "${FAR4}0/24" via "${NET4}2"
	on h1 ip route replace "$FAR6/64" via "${NET6}2"
}

# checksum WORD...: prints the Internet checksum of 16-bit words.
checksum()
{
	local IFS=+

	echo $((0xffff - ($* - 1) % 0xffff - 1))
}
