# SPDX-License-Identifier: GPL-2.0
# Runs in the build root. Each C file in this folder becomes a program on the guest's PATH.

folders := tests/programs
vpath %.c $(folders)

CFLAGS := -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -pthread
programs := $(patsubst %.c,/out/programs/%,$(notdir $(wildcard $(folders:=/*.c))))

.PHONY: all
all: $(programs) | /out/programs

# The rename leaves a running guest's link to the old program whole.
/out/programs/%: %.c $(wildcard $(folders:=/*.h)) vm/programs.mk | /out/programs
	gcc $(CFLAGS) -o $@.new $< -lm
	mv $@.new $@

/out/programs:
	mkdir -p $@
