# SPDX-License-Identifier: GPL-2.0

obj-$(CONFIG_INFINIBAND_IPOIB_RS) += ipoib_rs.o

include $(src)/rust/Kbuild.native
include $(src)/rust/Kbuild.driver
