# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The sweep over sizes and socket interfaces: the arguments of load.c for each of its rows.

# shellcheck disable=SC2034
declare -A LOADS=(
	[udp512]='udp 512 4096'
	[udp1400]='udp 1400 4096'
	[udp4000]='udp 4000 1024'
	[udp8000]='udp 8000 768'
	[udp32000]='udp 32000 128'
	[gso]='gso 1400 128'
	[multicast]='multicast 1400 4096'
	[routedudp]='-h 3 udp 1400 4096'
	[routedtcp]='-h 3 tcp 131072 192'
	[write1k]='tcp 1024 32768'
	[sendfile]='sendfile 131072 192'
	[zerocopy]='zerocopy 131072 192'
	[exchange1k]='exchange 1024 300'
	[exchange4k]='exchange 4096 1000'
	[exchange16k]='exchange 16384 400'
	[exchange128k]='exchange 131072 100'
	[connect]='connect 1 400'
)
