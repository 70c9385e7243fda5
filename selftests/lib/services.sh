# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Running the daemons that configure interfaces, in the initial namespace.

# configure FILE LINE...: until clean-up.
configure()
{
	mkdir -p "${1%/*}"
	printf '%s\n' "${@:2}" >"$1"
	defer rm "$1"
}

no_services_running()
{
	[[ ! -e /run/udev/control && ! -e /run/dbus/system_bus_socket ]] ||
		skip "this machine's own udev or D-Bus is running"
}

start_udev_and_dbus()
{
	# networkd makes its DHCP identifier from this.
	[[ -s /etc/machine-id ]] || configure /etc/machine-id "$(systemd-id128 new)"
	defer rm -f /run/udev/control /run/dbus/system_bus_socket
	spawn /usr/lib/systemd/systemd-udevd
	mkdir -p /run/dbus
	spawn dbus-daemon --system --nofork --nopidfile
	wait_for udevadm control --ping
	wait_for test -e /run/dbus/system_bus_socket
}

# start_network_manager PREFIX: it manages only the interfaces whose names start so, and saves its
# profiles in $WORK/profiles.
start_network_manager()
{
	configure /run/NetworkManager/conf.d/ipoib-selftest.conf '[main]' plugins=keyfile dns=none \
		hostname-mode=none auth-polkit=false 'no-auto-default=*' \
		'[keyfile]' "path=$WORK/profiles" "unmanaged-devices=*,except:interface-name:$1*"
	mkdir -p "$WORK/profiles"
	spawn NetworkManager --no-daemon
}

# has_address INTERFACE PREFIX
has_address() { [[ $(ip -4 -br address show "$1") == *" $2"* ]]; }

# leased INTERFACE PREFIX SERVER
leased()
{
	wait_for has_address "$1" "$2"
	wait_for ping -nqc 1 -W 2 -I "$1" "$3"
}
