# SPDX-License-Identifier: GPL-2.0

obj-m += ipoib_rs.o softib.o
obj-$(SELFTEST_MODULES:y=m) += $(patsubst $(src)/%Kbuild,%,$(wildcard $(src)/selftests/*/Kbuild))

# The object of a crate, and the flags that let another crate use it.
crate-obj = $(foreach c,$1,rust/$c/$c.o)
crate-use = $(foreach c,$1,-L $(obj)/rust/$c --extern $c) -L $(obj)/rust/sys -L $(obj)/rust/kext

ipoib_rs-y := rust/sys/shims.o rust/sys/trace.o rust/sys/version.o
ipoib_rs-y += $(call crate-obj,sys kext net rdma trace proto ipoib)
softib-y := rust/sys/shims.o $(call crate-obj,sys provider softib)

CFLAGS_rust/sys/version.o += -DIPOIB_RS_VERSION='"$(strip $(file <$(src)/VERSION))"'

# $(call crate,NAME,CRATES IT MAY USE). These lists are the layering: a crate cannot name another.
# kbuild cannot quote the module name of an object that two modules share, hence modfile.
define crate
RUSTFLAGS_rust/$1/$1.o += --emit=metadata=$(obj)/rust/$1/lib$1.rmeta $(call crate-use,$2)
$(obj)/rust/$1/$1.o: $(addprefix $(obj)/,$(call crate-obj,$2))
$(obj)/rust/$1/$1.o: private modfile := $1
clean-files += rust/$1/lib$1.rmeta
endef

$(eval $(call crate,sys,))
$(eval $(call crate,proto,))
$(eval $(call crate,kext,sys))
$(eval $(call crate,net,sys kext))
$(eval $(call crate,rdma,sys kext))
$(eval $(call crate,trace,sys))
$(eval $(call crate,provider,sys))
$(eval $(call crate,ipoib,kext net rdma trace proto))
$(eval $(call crate,softib,provider))

include $(src)/rust/sys/Kbuild.bindgen
include $(src)/rust/kext/backport/Kbuild.backport

ifeq ($(SELFTEST_MODULES),y)
include $(src)/selftests/misuse/Kbuild.misuse
endif
