CFLAGS ?= -g -O1 -Wall -Wextra
LDLIBS = -lrdmacm -libverbs

all: client server replicated

client server: %: %.c connection.c connection.h
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $< connection.c $(LDLIBS)

replicated: CFLAGS += -pthread

clean:
	rm -f client server replicated

.PHONY: all clean
