# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Bulk connections.

# set_bulk on|off HOST...
set_bulk()
{
	local host

	for host in "${@:2}"; do
		on "$host" ethtool --set-priv-flags ib0 bulk-connections "$1" || return
	done
}

# forget_bulk HOST: closes the bulk connections on which it sends, and ends its peers' rests.
forget_bulk() { set_bulk off "$1" && set_bulk on "$1"; }

# goes_in_bulk HOST [SEGMENTS]: waits until so many more segments have left on bulk connections.
goes_in_bulk() { wait_for counter_reaches "$1" tx_bulk $(($(counter "$1" tx_bulk) + ${2:-200})); }
