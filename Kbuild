# SPDX-License-Identifier: GPL-2.0

obj-m += ipoib_rs.o softib.o
obj-$(SELFTEST_MODULES:y=m) += $(patsubst $(src)/%Kbuild,%,$(wildcard $(src)/selftests/*/Kbuild))

include $(src)/rust/Kbuild.driver

softib-y := rust/sys/shims.o $(call crate-obj,sys provider softib)

$(eval $(call crate,provider,sys))
$(eval $(call crate,softib,provider))

# kbuild cannot quote the module name of an object that two modules share.
$(addprefix $(obj)/,$(call crate-obj,sys kext net rdma)): private modfile := shared

include $(src)/rust/kext/backport/Kbuild.backport

ifeq ($(SELFTEST_MODULES),y)
include $(src)/selftests/misuse/Kbuild.misuse
endif
