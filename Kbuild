# SPDX-License-Identifier: GPL-2.0

obj-m += ipoib_rs.o ipoib_rs_stand_in.o
ipoib_rs_stand_in-y := rust/stand_in/stand_in.o
CFLAGS_rust/stand_in/stand_in.o += -I$(src)/include
obj-$(SELFTEST_MODULES:y=m) += $(patsubst $(src)/%Kbuild,%,$(wildcard $(src)/selftests/*/Kbuild))

# "make clean" reads this file without a configuration.
refuse = $(if $(CONFIG_MODULES),$(error ipoib-rs cannot be built for this kernel: $1))
$(if $(CONFIG_INFINIBAND),,$(call refuse,it lacks CONFIG_INFINIBAND))
$(if $(CONFIG_PAGE_POOL),,$(call refuse,it lacks CONFIG_PAGE_POOL))
$(if $(CONFIG_DIMLIB),,$(call refuse,it lacks CONFIG_DIMLIB))
include $(src)/rust/backport/Kbuild.ofed

# The sources are written for the kernel crate of Linux 7.3. Such a kernel's own Rust support is used
# if its tree has the metadata and this is the rustc that made it. STANDALONE=y overrides that.
ifeq ($(VERSION).$(PATCHLEVEL)$(OFED) $(notdir $(wildcard $(objtree)/rust/libkernel.rmeta)),7.3 libkernel.rmeta)
STANDALONE ?= $(if $(findstring $(shell $(RUSTC) --version),$(CONFIG_RUSTC_VERSION_TEXT)),n,y)
endif

ifeq ($(STANDALONE),n)
include $(src)/rust/Kbuild.native
else
include $(src)/rust/standalone/Kbuild.standalone
endif

include $(src)/rust/Kbuild.driver
ifneq ($(STANDALONE),n)
include $(src)/rust/backport/Kbuild.backport
endif

-include $(src)/rust/testing/Kbuild.testing

ifeq ($(SELFTEST_MODULES),y)
include $(src)/selftests/misuse/Kbuild.misuse
ifeq ($(STANDALONE),n)
include $(src)/selftests/kunit/Kbuild.kunit
endif
endif
