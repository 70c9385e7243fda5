# SPDX-License-Identifier: GPL-2.0
#
# make -C selftests KSRC=<kernel source> [run_tests | install INSTALL_PATH=DIR]

ifndef KSRC
$(error Set KSRC to a kernel source tree, for its tools/testing/selftests/lib.mk)
endif

# The tests are installed side by side with lib and the helpers, so their names must differ. A link
# to lib in each folder lets them run in place too.
TEST_PROGS := $(filter-out lib/%,$(sort $(wildcard */*.sh)))
TEST_GEN_FILES := $(notdir $(basename $(wildcard helpers/*.c)))
TEST_FILES := lib

vpath %.c helpers
LOCAL_HDRS := helpers/sockets.h

# Outside the kernel's tree, the runner does not find the file of settings.
export kselftest_override_timeout := $(shell sed -n 's/^timeout=//p' settings)

CFLAGS += -O2 -Wall -Wextra

include $(KSRC)/tools/testing/selftests/lib.mk

# Linked statically, these start in a third of the time on an emulated CPU.
$(OUTPUT)/in_netns $(OUTPUT)/traffic: LDLIBS += -static -pthread
$(OUTPUT)/alias_guid $(OUTPUT)/clear_change $(OUTPUT)/cm_request: LDLIBS += -libumad
