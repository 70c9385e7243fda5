# SPDX-License-Identifier: GPL-2.0
#
# The commands. What is compiled, and how, is in Kbuild.

KERNEL ?= stock
DRIVER ?= ours
MO ?= $(CURDIR)/build/kdir

.DEFAULT_GOAL := $(if $(KDIR),modules,help)
.PHONY: help modules demo bench shell test test-full lint clean

help:
	@echo 'make demo        two hosts on a software fabric, in QEMU'
	@echo 'make shell       the same guest, interactive [KERNEL=debug] [DRIVER=ib_ipoib|both|none]'
	@echo 'make test        linters, host tests, and selftests on both kernels'
	@echo 'make test-full   the same and the slow selftests'
	@echo 'make bench       both drivers side by side, by instruction count [BENCH=--help]'
	@echo 'make lint        rustfmt, Clippy and ShellCheck'
	@echo "make modules     the modules for the guest's kernel, in build/stock [KERNEL=debug]"
	@echo 'make KDIR=DIR    the modules for a prepared kernel tree, in build/kdir [MO=DIR] [LLVM=1]'
	@echo 'make clean       remove build/; the cache stays'
	@echo
	@echo 'scripts/vm --help shows how to run a script or one test in the guest.'

modules:
ifdef KDIR
	$(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(abspath $(MO)) modules
	@ls $(abspath $(MO))/*.ko
else
	@scripts/build $(KERNEL)
endif

demo:
	@scripts/vm --kernel $(KERNEL) --driver $(DRIVER) scripts/guest/demo

shell:
	@scripts/vm --kernel $(KERNEL) --driver $(DRIVER)

test:
	@scripts/test

test-full:
	@scripts/test --full

bench:
	@scripts/bench/run $(BENCH)

lint:
	@scripts/lint

clean:
	rm -rf build
