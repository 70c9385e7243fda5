#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Puts the switch and both drivers in each initramfs that dracut makes. Nothing here loads them.

install() { inst_multiple modprobe rmmod /usr/lib/modprobe.d/ipoib-rs.conf; }

# An image for one host would otherwise get only the driver that is loaded now, and so no fallback.
installkernel() { hostonly='' instmods ib_ipoib ipoib_rs ipoib_rs_stand_in; }
