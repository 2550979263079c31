// Aligned words stay whole, however the transfer around them is aligned.
#include "guest.h"

// A tear needs a race, so a longer run only makes it likelier to be seen.
static const double SECONDS = 1;
enum { WORD = 8 }; // the offset of the word that is watched

static bool is_whole(const char *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word == 0 || word == UINT64_MAX;
}

static void flip_word(struct end end) {
    for (uint64_t value = 0;; value = ~value)
        *(volatile uint64_t *)(end.mine.bytes + WORD) = value;
}

CASE(words_read_at_odd_offsets) {
    forbid_direct_copies();
    struct end end = connect_to_child(flip_word);
    double began = seconds();
    for (int turn = 0; seconds() - began < SECONDS; turn++) {
        int offset = 1 + turn % 7, length = 15 + turn % 13;
        struct span local = part(end.mine, offset, length);
        MUST(post_read(end.id->qp, 0, local, part(end.theirs, offset, length)));
        CHECK(send_status(end) == IBV_WC_SUCCESS);
        CHECK(is_whole(end.mine.bytes + WORD));
    }
}

// Empties the mailbox after each value, so that a second store of the value would show.
static void take_from_mailbox(struct end end) {
    _Atomic uint64_t *mailbox = (void *)(end.mine.bytes + WORD);
    for (uint64_t last = 0;;) {
        if (!*mailbox)
            continue;
        uint64_t value = atomic_exchange(mailbox, 0);
        if (value == last || value != (value & 0xff) * 0x0101010101010101) {
            tell(end.fd, 0);
            fail("took %#lx after %#lx", value, last);
        }
        last = value;
    }
}

CASE(words_written_at_odd_offsets) {
    forbid_direct_copies();
    struct end end = connect_to_child(take_from_mailbox);
    double began = seconds();
    // Every value is new for 255 turns, and the reader must have taken it before the next.
    for (int turn = 0; seconds() - began < SECONDS; turn++) {
        int offset = 1 + turn % 7, length = 16 - offset + turn % 5;
        memset(end.mine.bytes, 1 + turn % 255, 32);
        struct span local = part(end.mine, offset, length), seen = part(end.mine, 64, 8);
        MUST(post_write(end.id->qp, 0, local, part(end.theirs, offset, length)));
        CHECK(send_status(end) == IBV_WC_SUCCESS);
        do {
            CHECK(!readable(end.fd, 0));
            MUST(post_read(end.id->qp, 0, seen, part(end.theirs, WORD, 8)));
            CHECK(send_status(end) == IBV_WC_SUCCESS);
        } while (*(uint64_t *)seen.bytes);
    }
}
