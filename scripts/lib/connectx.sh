# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The part of scripts/vm that gives a guest emulated ConnectX cards.

# Enough for the subnet manager and the hosts of the largest test.
CARDS=7
DEVICE='{"driver":"vfio-user-pci","addr":"1N.0","socket":{"type":"unix","path":"/tmp/cardN"}}'

# Builds the emulator, makes "qemu" the command that runs QEMU under it, and fills "cards" with
# QEMU's options. Card N is the PCI function 00:1N.0, where selftests/lib/connectx.sh looks for it.
add_connectx_cards()
{
	local card

	in_root scripts/cargo-host --connectx build --quiet >&2
	qemu=(build/connectx/debug/connectx "$CARDS" /tmp "${qemu[@]}")
	# The cards reach the guest's memory by mapping it.
	cards=(-object "memory-backend-memfd,id=ram,size=$MEMORY,share=on" -machine memory-backend=ram
		-chardev "socket,id=control,path=/tmp/control" -device "virtserialport,chardev=control,nr=2")
	for ((card = 0; card < CARDS; card++)); do
		cards+=(-device "${DEVICE//N/$card}")
	done
}
