# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Replaces the functions of fabric.sh where the HCAs are emulated ConnectX cards. To add an HCA is
# to bind mlx5_core to a card that is free. A case that asks for a setting or a counter which only
# softib has is skipped.

# Each HCA has a directory here, with the few files that tests read in softib's.
FABRIC_CONFIG=/run/connectx
# shellcheck disable=SC2034
FABRIC_DEBUG=$FABRIC_CONFIG

MLX5=/sys/bus/pci/drivers/mlx5_core
CONTROL=$(compgen -G '/dev/vport*p2')

fabric_up()
{
	[[ -e $CONTROL ]] || skip "needs the emulated ConnectX"
	put /sys/bus/pci/drivers_autoprobe 0
	modprobe -a ib_umad mlx5_ib
	mkdir -p $FABRIC_CONFIG
}

# _ask CARD REQUEST...: leaves the answer in _answer. Only one process at a time can open the port.
_ask()
{
	local _port _tag _status

	until { exec {_port}<>"$CONTROL"; } 2>/dev/null; do pause 0.005; done
	echo "$BASHPID $*" >&"$_port"
	# A process that was killed may have left its answer behind.
	while read -r -u "$_port" _tag _status _answer && [[ $_tag != "$BASHPID" ]]; do :; done
	exec {_port}>&-
	case $_status in
	ok) return 0 ;;
	# If the case could not start a fault, its clean-up has nothing to end.
	unknown) [[ ${_cleaning:-} ]] || skip "needs softib for $3" ;;
	*) echo "card $1: $_answer" >&2 && return 1 ;;
	esac
}

# _ask_hca PORT REQUEST...
_ask_hca()
{
	local _card

	[[ $1 != *:[!1] ]] || skip "needs softib for a second port"
	read -r _card <"$FABRIC_CONFIG/${1%:*}/card" && _ask "$_card" "${@:2}"
}

# hca_function HCA: prints its PCI address.
hca_function() { echo "0000:00:1$(<"$FABRIC_CONFIG/$1/card").0"; }

hca_device()
{
	local _devices=("$MLX5/$(hca_function "$1")"/infiniband/*)

	echo "${_devices[0]##*/}"
}

# The keys are node_guid=GUID, enhanced=1|0, offloads=1|0 and reads=1|0. The device takes the name of
# the HCA, unless KEEP_DEVICE_NAMES is 1.
hca_add()
{
	local card=0 setting dir=$FABRIC_CONFIG/$1 _answer

	while [[ -e $MLX5/0000:00:1$card.0 ]]; do card=$((card + 1)); done
	_ask $card set new && _ask $card set cable 0 || return
	for setting in "${@:2}"; do
		case $setting in
		softib:* | dma=real | checksum=1 | checksum_needs_lso=1 | tso=1 | block_loopback=1 | moderation=1) ;;
		*) setting=${setting#connectx:} && _ask $card set "${setting%%=*}" "${setting#*=}" || return ;;
		esac
	done
	mkdir -p "$dir/port1"
	put "$dir/card" $card
	_ask $card get guid && put "$dir/port1/guid" "$_answer"
	# If OpenSM wrote the P_Keys while mlx5_ib registers the device, the CM would never learn of them.
	put $MLX5/bind "$(hca_function "$1")" && hca_take_name "$1" && port_set "$1" cable=1
}

# hca_take_name HCA: once mlx5_ib has registered the device, which it does again after a reset.
hca_take_name()
{
	poll compgen -G "$MLX5/$(hca_function "$1")/infiniband/*" >/dev/null || return
	[[ ${KEEP_DEVICE_NAMES:-0} == 1 ]] || poll rdma dev set "$(hca_device "$1")" name "$1"
}

hca_del() { put $MLX5/unbind "$(hca_function "$1")" && rm -r "${FABRIC_CONFIG:?}/$1"; }

# The keys are cable=1|0, reregister=1, refuse_rqs=1|0, fatal_error=1, and the faults of a cable.
port_set()
{
	local setting _answer

	for setting in "${@:2}"; do
		_ask_hca "$1" set "${setting%%=*}" "${setting#*=}" || return
		[[ $setting != cable=* ]] || put "$FABRIC_CONFIG/${1%:*}/port1/cable" "${setting#*=}"
	done
}

hca_set() { port_set "$@"; }

port_is_active()
{
	local _answer

	_ask_hca "$1" get active && [[ $_answer == 1 ]]
}

fault_clear() { [[ ! -e $FABRIC_CONFIG/${1%:1}/card ]] || port_set "$1" fault_clear=1; }

fabric_counter()
{
	local _answer

	_ask_hca "$1" get "$2" || return
	if (($# > 2)); then printf -v "$3" %s "$_answer"; else echo "$_answer"; fi
}

# hca_fail HCA: a fatal error of the firmware.
hca_fail() { hca_set "$1" fatal_error=1; }

# hca_reset HCA: a PCI function level reset, of which the driver is not told.
hca_reset() { put "/sys/bus/pci/devices/$(hca_function "$1")/reset" 1; }
