# SPDX-License-Identifier: GPL-2.0
# Runs in the build root. Each C file in this folder becomes a program in OUT, for the guest's PATH.

folders := tests/programs
vpath %.c $(folders)

CFLAGS := -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -pthread
programs := $(patsubst %.c,$(OUT)/%,$(notdir $(wildcard $(folders:=/*.c))))

.PHONY: all
all: $(programs) | $(OUT)

# The rename leaves a running guest's link to the old program whole.
$(OUT)/%: %.c $(wildcard $(folders:=/*.h)) vm/programs.mk | $(OUT)
	$(CC) $(CFLAGS) -o $@.new $< -lm
	mv $@.new $@

$(OUT):
	mkdir -p $@
