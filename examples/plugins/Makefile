NNKIT_INCLUDE ?= $(shell nnkit backends --include-dir)
CFLAGS ?= -O2 -std=c99 -Wall -Wextra

Example_Adder_backend.so: adder.c
	$(CC) $(CFLAGS) -shared -fPIC -I "$(NNKIT_INCLUDE)" $< -o $@ -lm
