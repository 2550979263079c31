CFLAGS ?= -g -O1 -Wall -Wextra
LDLIBS = -lrdmacm -libverbs

all: client server

client server: %: %.c connection.c connection.h
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $< connection.c $(LDLIBS)

clean:
	rm -f client server

.PHONY: all clean
